"""Both halves of `podnic doctor`."""
