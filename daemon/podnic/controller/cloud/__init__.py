"""The only caller of the cloud: it brings the cloud's NICs in line with the CloudNIC objects."""
