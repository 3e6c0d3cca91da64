"""Throwaway hosts in namespaces, for the demo, tests and benchmarks."""
