"""The Model Context Protocol, on stdio and under HTTP."""
