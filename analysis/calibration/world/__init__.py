"""Fitting what surrounds the agent: tasks, bank, ranking and feedback."""
