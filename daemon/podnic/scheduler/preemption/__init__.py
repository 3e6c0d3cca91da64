"""Evicting pods on other nodes than the one that a pending pod will run on."""
