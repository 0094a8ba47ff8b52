"""Calibrating from counts at checkpoints alone."""
