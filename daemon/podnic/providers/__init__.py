"""How a node gets a NIC for a pod, and gives it back."""
