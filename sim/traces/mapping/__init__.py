"""Other logs, read through a mapping of their fields."""
