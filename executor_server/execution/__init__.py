"""Runs a checked request: installs its packages, compiles it, and reads its outcome."""
