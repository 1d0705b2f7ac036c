"""The agent loop: steps, tool calls, approval and delegation."""
