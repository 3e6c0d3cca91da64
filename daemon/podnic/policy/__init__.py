"""What network policies mean, with no I/O. See docs/policy.md."""
