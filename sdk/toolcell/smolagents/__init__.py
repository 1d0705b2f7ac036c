"""Runs the code of smolagents' `CodeAgent` in a sandbox, while its tools stay in the app."""

from ._executor import ToolcellExecutor

__all__ = ["ToolcellExecutor"]
