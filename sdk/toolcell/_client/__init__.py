"""The gRPC client, and `toolcell.local`, which starts a server for one."""
