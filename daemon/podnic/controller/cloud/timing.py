"""How long the controller waits for the cloud. No hold ever ends because one of these ran out."""

LAG = 10.0
"""After a write, a Describe that contradicts it is not believed for this long."""
UNLISTED = 60.0
"""For this long, a Describe that lacks a new NIC is not believed: that would free its address."""
SIGNATURE_LIFE = 65.0
"""A request that got no answer can still arrive for this long. Then the cloud refuses it."""
JOB_DEADLINE = 120.0
"""After this, a job's NICs are judged by DescribeNics."""
JOB_HOLDS_VM = 30.0
"""A VM gets one job at a time, unless that one is older than this."""
LINGER = 60.0
"""A surplus spare NIC waits this long for a pod, which outlasts kubelet's pause between ADDs."""
ABANDONED = 60.0
"""A daemon has this long to release a gone pod's claim, unless another node wants it."""
AUDIT = 300.0
"""Between two comparisons of all NICs with the cloud."""
AUDIT_PER_REQUEST = 60.0
"""A large cluster's audits are spaced further, to stay at 60 requests an hour."""
NETWORK_CHECK = 3600.0
SUSPICION = 600.0
"""How long an address is skipped after a refusal that may have had another cause."""
TAKEN = 86400.0
