"""A logged bank under another ranking."""
