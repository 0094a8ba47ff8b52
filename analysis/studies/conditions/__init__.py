"""Measured conditions beside their forecasts."""
