"""Logs of any format in, and traces out."""
