"""Whether a system that improves itself really improves, and which of its parts the gain comes from."""
