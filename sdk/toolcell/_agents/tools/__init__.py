"""The built-in kinds of tool, and how a tool is looked up and called."""
