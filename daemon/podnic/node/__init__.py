"""The node daemon: gRPC services, CNI verbs, journal and recovery."""
