"""What `podnic explain` says of a pod, a claim or an address."""
