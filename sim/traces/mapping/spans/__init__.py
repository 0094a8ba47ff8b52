"""Tracing spans as the rows of a log."""
