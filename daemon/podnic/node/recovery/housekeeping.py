"""The little that a controller would do, so that one host needs none."""

import logging
from contextlib import suppress

from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.suspects import mark_suspects
from podnic.ipam.claiming import claims
from podnic.ipam.claiming.deletion import finish_deletion
from podnic.model.lifecycle import expiry
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.store.protocol import Conflict

log = logging.getLogger(__name__)


class Housekeeping:
    def __init__(self, cache: Cache, journal: Journal) -> None:
        self._cache = cache
        self._journal = journal
        self._swept = False
        self._had_reuse_delay = True

    def run(self) -> None:
        store = self._cache.store
        if store.has_cluster:
            return
        catalog = self._cache.catalog()
        # During a restore, what looks ownerless may belong to a pod that is not written back yet.
        if not self._swept and not any(pool.spec.paused for pool in catalog.pools.values()):
            self._sweep()
            self._swept = True
        if catalog.has_reuse_delay or self._had_reuse_delay:
            orphans.end_rests(store)
            self._had_reuse_delay = catalog.has_reuse_delay
        for item in (*catalog.pools.values(), *catalog.vxnets.values()):
            if item.deleting:
                with suppress(Conflict):
                    finish_deletion(store, item)

    def _sweep(self) -> None:
        """A power cut can keep half of an ADD or DEL in the store, and lose it from the journal."""
        store = self._cache.store
        journalled = {record.claim.key for record in self._journal.records()}
        for claim in store.list(NICClaim):
            if _is_left_over(claim) and claim.key not in journalled:
                # Another daemon's ADD that is at work on it loses a swap, and starts again.
                with suppress(Conflict):
                    mark_suspects(store, claim)
                    claims.remove(store, claim)
        owners = {claim.uid for claim in store.list(NICClaim)}
        for allocation in store.list(Allocation):
            owner = allocation.owner
            if owner and owner.uid not in owners and orphans.free_if_orphan(store, allocation):
                log.warning("freed %s, whose claim is gone", allocation.spec.address)


def _is_left_over(claim: NICClaim) -> bool:
    if claim.deleting:
        return claim.status.holder is None
    return ON_DEMAND_LABEL in claim.metadata.labels and not claim.retained and expiry.is_idle(claim)
