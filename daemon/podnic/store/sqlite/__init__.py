"""The store in one SQLite file, for a single host."""
