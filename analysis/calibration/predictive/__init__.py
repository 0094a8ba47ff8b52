"""Comparing a fit with its logs, and what it keeps of them for forecasts."""
