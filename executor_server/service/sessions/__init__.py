"""Sessions: one child, in a cell of its own, that runs step after step."""
