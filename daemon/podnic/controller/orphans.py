"""Freeing Allocations whose owner is gone or has other addresses (rule 2)."""

from podnic.controller import metrics
from podnic.controller.reconciler import Reconciler
from podnic.ipam import orphans
from podnic.model.allocation import Allocation
from podnic.model.base import Key
from podnic.model.claim import NICClaim
from podnic.model.cloud_nic import CloudNIC
from podnic.model.pool import IPPool
from podnic.store.protocol import Store

_SETTLE_SECONDS = 0.3
"""A daemon frees what its own DEL ends, and a new claim may reach the view after its Allocation."""


def collect(store: Store, allocation: Allocation) -> bool:
    """Whether it was freed. A paused pool keeps it: after a restore, its claim may yet return."""
    if allocation.is_mac:
        pools = [pool for pool in store.list(IPPool) if pool.spec.vxnet == allocation.spec.vxnet]
    else:
        pools = [pool] if (pool := store.get(IPPool, allocation.spec.pool)) else []
    if any(pool.spec.paused for pool in pools):
        return False
    return orphans.free_if_orphan(store, allocation)


class Orphans(Reconciler):
    NAME = "orphans"

    def listen(self) -> None:
        self.view.claims.listen(self._on_claim)
        self.view.cloud_nics.listen(self._on_cloud_nic)
        self.view.pools.listen(self._on_pool)
        self.view.allocations.listen(lambda old, new: self.enqueue([new], _SETTLE_SECONDS))

    def reconcile(self, key: Key) -> None:
        allocation = self.view.allocations.get(key.name)
        if allocation and self._seems_orphaned(allocation) and collect(self.store, allocation):
            metrics.ORPHANS.inc()
            message = f"freed {allocation.spec.address}, which its owner no longer has"
            pool = self.view.pools.get(allocation.spec.pool)
            self.events.normal(pool or allocation, "OrphanFreed", message)

    def _seems_orphaned(self, allocation: Allocation) -> bool:
        claim, nic = allocation.spec.claim, allocation.spec.cloud_nic
        if claim:
            return orphans.is_orphan(allocation, self.view.claims.get(claim.name, claim.namespace))
        return orphans.is_orphan(allocation, self.view.cloud_nics.get(nic.name) if nic else None)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        same = old and new and (old.uid, old.status.addresses) == (new.uid, new.status.addresses)
        for claim in () if same else (old, new):
            if claim:
                self.enqueue(self.view.allocations_by_owner[claim.uid], _SETTLE_SECONDS)

    def _on_cloud_nic(self, old: CloudNIC | None, new: CloudNIC | None) -> None:
        if old and not (new and new.uid == old.uid):
            self.enqueue(self.view.allocations_by_owner[old.uid], _SETTLE_SECONDS)

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if old and old.spec.paused and not (new and new.spec.paused):
            by_pool = self.view.allocations_by_pool
            self.enqueue([*by_pool[old.name], *by_pool[""]])
