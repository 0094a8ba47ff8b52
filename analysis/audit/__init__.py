"""Whether a logged agent is locking in."""
