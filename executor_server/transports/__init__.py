"""The ways in: gRPC, HTTP and MCP. Each is a thin layer over the one service."""
