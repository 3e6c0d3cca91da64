"""`podnic move`: sending a NIC ahead, and its pod after it."""
