"""Carries out the planner's steps, each in an order that a crash at any point leaves safe."""
