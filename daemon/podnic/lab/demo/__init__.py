"""`podnic demo`: a pod moves between two throwaway nodes, under traffic."""
