"""The hypothesis's predictions, each with a verdict."""
