"""NVIDIA's nv-ipam: its ConfigMap, node annotations, IPPools and store files."""
