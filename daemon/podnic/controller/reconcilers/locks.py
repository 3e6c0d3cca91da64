"""Putting back the Allocations of bound claims and cloud NICs, whoever deleted or edited them."""

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.ipam.allocation import locks
from podnic.model.base import Key, set_condition
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.store.protocol import Refused

_REFUSED_SECONDS = 1.0
_CONFLICT_SECONDS = 10.0
"""The other claim may lose its pod, or get one."""


class Locks(Reconciler):
    """A key with a namespace is a claim's, and one without is a pool's."""

    NAME = "locks"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._refused: dict[Key, tuple[tuple[str, ...], str]] = {}
        """The claims whose locks the store does not take back, with their pools and its reason."""

    def listen(self) -> None:
        self.view.allocations.follow(self._on_allocation)
        self.view.claims.listen(self._on_claim)
        self.view.pools.listen(self._on_pool)

    def reconcile(self, key: Key) -> float | None:
        return self._repair(key) if key.namespace else self._report(key)

    def _repair(self, key: Key) -> float | None:
        claim, again = self.view.claims.get(key.name, key.namespace), None
        if claim and not self._looks_intact(claim):
            try:
                outcome = locks.repair(self.store, claim)
            except Refused as error:
                self._refused[key] = claim.status.pools, str(error)
                for name in claim.status.pools:
                    self.queue.add(Key("", name))
                return _REFUSED_SECONDS
            outcome.tell(self.events, claim)
            # A lock that goes again at once may never show in a watch.
            again = (
                _CONFLICT_SECONDS
                if outcome.conflict
                else _REFUSED_SECONDS
                if outcome.restored
                else None
            )
        self._refused.pop(key, None)
        return again

    def _report(self, key: Key) -> float | None:
        """Once a deleted CRD is back, every address looks free until its lock is back too."""
        if (pool := self.view.pools.get(key.name)) is None:
            return None
        refused = (why for pools, why in list(self._refused.values()) if pool.name in pools)
        why = next(refused, "")
        if not why and locks.missing_in(pool) and self._lacks_locks(pool):
            return _REFUSED_SECONDS  # A new leader has yet to get to those claims.
        if bool(why) != bool(locks.missing_in(pool)):
            conditions = tuple(each for each in pool.status.conditions if each.type != locks.LOCKED)
            if why:
                message = f"the controller has yet to put back its missing Allocations: {why}"
                conditions = set_condition(conditions, locks.LOCKED, False, "Refused", message)
                self.events.warning(pool, "AllocationsMissing", message)
            self.store.update_status(pool.with_status(conditions=conditions))
        return _REFUSED_SECONDS if why else None

    def _lacks_locks(self, pool: IPPool) -> bool:
        own = (claim for claim in self.view.claims.in_turn() if pool.name in claim.status.pools)
        needed = (lock for claim in own for lock in locks.needed_by(claim))
        return not all(self.view.allocations.get(lock.name) for lock in needed)

    def _looks_intact(self, claim: NICClaim) -> bool:
        return locks.looks_intact(claim, lambda lock: self.view.allocations.get(lock.name))

    def _on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        if changed := old or new:
            self.enqueue(self.view.claims_needing(changed))

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if new and new.status.addresses and not self._looks_intact(new):
            self.queue.add(new.key)

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if new and locks.missing_in(new):
            self.queue.add(new.key, _REFUSED_SECONDS)  # After the claims, for a new leader.


class CloudLocks(Reconciler):
    NAME = "cloud-locks"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._by_lock = view.cloud_nics.index(
            lambda nic: [lock.name for lock in locks.needed_by_nic(nic)]
        )

    def listen(self) -> None:
        self.view.allocations.follow(self._on_allocation)
        self.view.cloud_nics.listen(lambda old, new: self.enqueue([new]))

    def reconcile(self, key: Key) -> None:
        if (nic := self.view.cloud_nics.get(key.name)) is None:
            return
        found = (self.view.allocations.get(lock.name) for lock in locks.needed_by_nic(nic))
        if not all(each and each.owner == nic.reference for each in found):
            locks.repair_nic(self.store, nic).tell(self.events, nic)

    def _on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        if old:
            self.enqueue(self._by_lock[old.name])
