"""`run` and `sweep`: axes, the shape of a result, and its files."""
