"""Where a pod's addresses and NICs can go, judged from memory."""
