"""The server's end of its cells: starting them, pooling them, and sending them jobs."""
