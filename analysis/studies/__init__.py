"""Experiments on a scenario or on fits, with paired replicates and intervals."""
