"""A user's own ranking formula: its language, and its compiled code."""
