"""Scheduling with the network in mind: the extender, moves and cross-node preemption."""
