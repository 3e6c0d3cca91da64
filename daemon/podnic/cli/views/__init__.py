"""How `podnic get` shows objects."""
