"""Code mode: the model finds tools by searching, and calls them from a program."""
