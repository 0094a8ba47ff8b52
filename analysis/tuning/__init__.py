"""Searching the retrieval settings, and testing the result on task families that the search never saw."""
