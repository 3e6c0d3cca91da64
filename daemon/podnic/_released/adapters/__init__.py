"""Released functions and classes, written in terms of today's. Each is imported on first use."""
