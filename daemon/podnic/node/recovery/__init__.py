"""Comparing journal, kernel and store, and putting them right."""
