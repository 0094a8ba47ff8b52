"""From logs to a posterior."""
