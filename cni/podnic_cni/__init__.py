"""The CNI shim: a pipe between the container runtime and the daemon."""
