"""Taking over from Whereabouts."""
