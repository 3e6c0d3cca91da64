"""The CNI protocol: what a call says, and what the answer looks like. No I/O."""
