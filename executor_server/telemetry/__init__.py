"""The call log, the history's records, metrics and traces."""
