"""`rescue`: ways out of a lock-in, ranked and held against controls."""
