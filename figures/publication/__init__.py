"""Figures for print, with their captions and data."""
