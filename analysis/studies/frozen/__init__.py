"""Retrieval on a bank whose content is fixed."""
