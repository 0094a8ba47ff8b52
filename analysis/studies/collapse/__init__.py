"""How a growing bank tips over."""
