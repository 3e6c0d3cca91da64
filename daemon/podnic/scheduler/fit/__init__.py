"""Whether a pod fits on a node, by the stock scheduler's rules, and who is in its way."""
