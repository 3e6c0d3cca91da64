"""Arithmetic on addresses, MACs, blocks and wires."""
