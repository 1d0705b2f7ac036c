"""The call log, metrics and traces."""
