"""The leader's part in network policy: listing peers, and warning of policies that do not hold."""
