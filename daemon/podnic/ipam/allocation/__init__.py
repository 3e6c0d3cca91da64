"""Locking and freeing addresses."""
