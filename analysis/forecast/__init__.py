"""From a fit to what other policies would do, and how far to trust that."""
