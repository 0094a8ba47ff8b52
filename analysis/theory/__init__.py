"""What can be worked out without simulating: exact laws, and an approximation for ranked retrieval."""
