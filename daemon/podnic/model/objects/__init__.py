"""podnic's own kinds of object."""
