"""The write side of memory: what may be remembered, and how that is checked."""
