"""What the daemon reports of its node and its pods."""
