"""Which nodes start a pod soonest, because its NIC is there."""

from collections import Counter

from podnic.scheduler.network.judge import Verdict
from podnic.scheduler.network.view import View

OWN_NIC = 10
"""The most that an extender may give."""
SPARE_NIC = 3


def scores(verdict: Verdict, view: View) -> Counter[str]:
    best: Counter[str] = Counter()
    for group, grants in verdict.grants:
        for grant in grants:
            status = grant.claim.status
            for source in grant.sources:
                spares = view.cloud_nics_by["spare in", source.pool.name]
                warm = group.names.intersection(nic.status.node for nic in spares)
                best |= Counter(dict.fromkeys(warm, SPARE_NIC))
            # Elsewhere than in the cloud the last node's switch port, at least, stays right.
            last = status.history[-1].node if status.history and not status.cloud_nic else ""
            home = verdict.supply.nic_location(grant.claim) or last
            if home in group.names:
                best[home] = OWN_NIC
    return best
