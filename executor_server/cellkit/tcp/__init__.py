"""TCP grants, inside a cell: a tool's connections to granted addresses are carried to the server.

Seccomp passes each `connect` to the supervisor, which replaces the tool's socket with one of a
connected pair. Where that is impossible, as under gVisor, the supervisor listens on those of the
addresses that are on loopback. Neither is a boundary: the server checks every connection.
"""
