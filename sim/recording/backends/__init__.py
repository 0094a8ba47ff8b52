"""The models that `record` can ask: local, or behind an endpoint."""
