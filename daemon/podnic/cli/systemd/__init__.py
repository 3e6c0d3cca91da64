"""What `podnic install-systemd` puts on a host. packaging/ has links to the plain files."""
