"""Freeing Allocations whose owner is gone or has other addresses (rule 2)."""

import time

from podnic.controller import metrics
from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.ipam.allocation import orphans
from podnic.model.base import Key, now
from podnic.model.kube.pod import is_gone
from podnic.model.lifecycle import resting
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.store.protocol import Store

GRACE_SECONDS = 5.0
"""Whoever ends a claim frees its addresses too. The controller waits this long, not to race it."""
_LONGEST_WAIT_SECONDS = 3600.0


def collect(store: Store, allocation: Allocation) -> bool:
    """Whether it was freed. A paused pool keeps it: after a restore, its claim may yet return."""
    if allocation.is_mac:
        pools = [pool for pool in store.list(IPPool) if pool.spec.vxnet == allocation.spec.vxnet]
    else:
        pools = [pool] if (pool := store.get(IPPool, allocation.spec.pool)) else []
    if any(pool.spec.paused for pool in pools):
        return False
    return orphans.free_if_orphan(store, allocation)


def _locked_by(claim: NICClaim) -> object:
    return claim.uid, claim.status.vxnet, claim.status.addresses, claim.status.mac


class Orphans(Reconciler):
    NAME = "orphans"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._changed: dict[Key, tuple[float, NICClaim]] = {}
        """By Allocation: when its claim was bound or removed, and that claim just before."""

    def listen(self) -> None:
        self.view.claims.follow(self._on_claim)
        self.view.cloud_nics.listen(self._on_cloud_nic)
        self.view.pools.listen(self._on_pool)
        self.view.allocations.listen(self._on_allocation)

    def reconcile(self, key: Key) -> float | None:
        allocation = self.view.allocations.get(key.name)
        if allocation and allocation.is_resting:
            self._changed.pop(key, None)
            return self._time_rest(allocation)
        if allocation and self._seems_orphaned(allocation):
            if self._must_wait(allocation):
                return GRACE_SECONDS
            self._collect(allocation)
        self._changed.pop(key, None)
        return None

    def _time_rest(self, allocation: Allocation) -> float | None:
        left = resting.seconds_left(allocation, self.view.pools.get(allocation.spec.pool), now())
        if left:
            return min(left, _LONGEST_WAIT_SECONDS)
        return None if orphans.free_if_orphan(self.store, allocation) else GRACE_SECONDS

    def _must_wait(self, allocation: Allocation) -> bool:
        key = allocation.key
        if self.view.claims_needing(allocation):
            return True  # Another claim has the address, and is about to get its lock back.
        if key not in self._changed:
            return False
        at, claim = self._changed[key]
        # A claim that was removed by force leaves its pod running, until the node writes it back.
        holder, pods = claim.status.holder, self.view.pods
        pod = pods.get(holder.pod, claim.namespace) if holder and pods else None
        may_run = holder is not None and not is_gone(pod, holder.pod_uid)
        return may_run or time.monotonic() < at + GRACE_SECONDS

    def _collect(self, allocation: Allocation) -> None:
        # The view may lag, and deleting what is gone already would count as a success.
        stored = self.store.get(Allocation, allocation.name)
        if stored == allocation and collect(self.store, allocation):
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
        same = old and new and _locked_by(old) == _locked_by(new)
        for claim in () if same else (old, new):
            for allocation in self.view.allocations_by_owner[claim.uid] if claim else ():
                if old:
                    self._changed[allocation.key] = time.monotonic(), old
                self.queue.add(allocation.key, GRACE_SECONDS)

    def _on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        if new and (new.is_resting or self._seems_orphaned(new)):
            self.queue.add(new.key, 0 if new.is_resting else GRACE_SECONDS)

    def _on_cloud_nic(self, old: CloudNIC | None, new: CloudNIC | None) -> None:
        if old and not (new and new.uid == old.uid):
            self.enqueue(self.view.allocations_by_owner[old.uid], GRACE_SECONDS)

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if old and not (new and (new.spec, new.deleting) == (old.spec, old.deleting)):
            self.enqueue(self.view.resting_by_pool[old.name])
        if old and old.spec.paused and not (new and new.spec.paused):
            by_pool = self.view.allocations_by_pool
            for key in (*by_pool.keys(old.name), *by_pool.keys("")):
                self.queue.add(key)
