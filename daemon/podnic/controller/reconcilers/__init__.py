"""One reconciler for each thing that the leader keeps true."""
