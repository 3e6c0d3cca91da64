"""The scheduling work that writes, which only the leader does."""
