"""Decides the next steps from a World. Nothing here reads, writes or waits."""
