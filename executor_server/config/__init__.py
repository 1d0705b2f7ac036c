"""The operator's settings, and reading the files that people write by hand."""
