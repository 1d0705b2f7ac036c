"""HTTP and JSON, MCP, probes and metrics: what a server with the setting `http` adds."""
