"""The CNI verbs, and the journal that makes them safe to interrupt."""
