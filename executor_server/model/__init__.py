"""The values that the rest of the server passes around, and the checks on them."""
