"""The podnic command."""
