"""Allocating addresses, and taking and releasing claims."""
