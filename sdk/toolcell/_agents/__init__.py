"""Agents, in three layers: `types`, `tools` and `loop`. Each imports only those before it."""
