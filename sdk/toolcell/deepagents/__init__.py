"""A sandbox back end for LangChain's deepagents. It needs the `deepagents` extra."""

from ._sandbox import ToolcellSandbox

__all__ = ["ToolcellSandbox"]
