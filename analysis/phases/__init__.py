"""Where lock-in sets in: phases of cells, the boundary between them, and the keys that matter."""
