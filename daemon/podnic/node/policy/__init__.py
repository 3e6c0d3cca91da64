"""Network policy on this node: watching what concerns its pods, and enforcing it."""
