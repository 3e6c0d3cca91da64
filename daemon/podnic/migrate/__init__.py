"""Taking over the pools and live addresses of nv-ipam and hostnic.

Each of those has a package that turns what it stored into a `Takeover`. `plan` checks that against
the cluster and decides everything, and only `steps` writes.
"""
