"""Claims as objects: their finalizer, the end of their deletion, and binding them ahead."""

import threading
from contextlib import suppress

from podnic.controller.context import Context, NotLeading
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.reconcilers.orphans import GRACE_SECONDS
from podnic.controller.reconcilers.stopwatch import Stopwatch
from podnic.controller.view import View
from podnic.controller.viewed_store import ViewedStore
from podnic.ipam.allocation import locks
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.rivals import Exhausted, Taken
from podnic.ipam.claiming import deletion, user_claims
from podnic.ipam.selection.catalog import Catalog
from podnic.model.base import FINALIZER, Key
from podnic.model.errors import InvalidRequest, TryAgain
from podnic.model.hints import pasteable
from podnic.model.lifecycle import carrying
from podnic.model.objects import readiness
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.readiness import Readiness
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Conflict, Unavailable

_RETRY_SECONDS = 30.0
"""For what is not watched, such as a namespace's labels."""
_SETTLE_SECONDS = 0.3
"""An expiry marks its claim deleted a moment before it lets go by itself."""
_CERTAIN, _ANY = "a certain address", "any address"

_Network = IPPool | VxNet | IPReservation


class Claims(Reconciler):
    NAME = "claims"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._allocator = Allocator(ViewedStore(context, view), "")
        self._deleting = Stopwatch()
        self._waiting = view.claims.index(_waits_for)
        self._offering = threading.Lock()
        self._offered: Catalog | None = None

    def listen(self) -> None:
        self.view.claims.listen(self._on_claim)
        self.view.pools.listen(self._on_network)
        self.view.vxnets.listen(self._on_network)
        self.view.reservations.listen(self._on_network)
        self.view.allocations.follow(self._on_allocation)

    def reconcile(self, key: Key) -> float | None:
        claim = self.view.claims.get(key.name, key.namespace)
        if claim and claim.deleting and FINALIZER in claim.metadata.finalizers:
            return self._finish_deletion(claim)
        self._deleting.reset(key)
        if claim is None or claim.deleting:
            return None
        if (equipped := self._equipped(claim)) != claim:
            claim = self.store.update(equipped)
        if not _is_users(claim) and not user_claims.wants_binding(claim):
            return None
        if claim.status.addresses and locks.conflict_of(claim):
            return None
        claim, state = self._bind(claim)
        self._report(claim, state)
        return _RETRY_SECONDS if user_claims.wants_binding(claim) and state.is_fault else None

    def _equipped(self, claim: NICClaim) -> NICClaim:
        """With its finalizer, and with what lets it outlast a backup that drops its status."""
        if claim.retained and claim.status.addresses and self.store.has_cluster:
            claim = carrying.noted(claim, carrying.Bound.of(claim))
        return deletion.protected(claim)

    def _finish_deletion(self, seen: NICClaim) -> float | None:
        """A daemon deletes a claim in two writes, and a busy one needs time for the second."""
        waited = self._deleting.elapsed(seen.key, seen.uid)
        is_daemons = seen.status.holder or not (_is_users(seen) or seen.status.addresses)
        if is_daemons and waited < GRACE_SECONDS:
            return GRACE_SECONDS - waited
        self._deleting.reset(seen.key)
        claim = self.store.get(NICClaim, seen.name, seen.namespace)
        if claim == seen and (reason := deletion.finish_deletion(self.store, seen)):
            self.events.normal(seen, "DeletionWaits", f"kept while {reason}")
        return None

    def _bind(self, claim: NICClaim) -> tuple[NICClaim, Readiness]:
        if not (state := readiness.of_spec(claim)).ready:
            return claim, state
        try:
            if user_claims.wants_binding(claim):
                catalog = self.view.catalog().with_pools(self.view.pools.items())
                if not user_claims.names_addresses(claim):
                    self._offer_to_choosy()
                claim = user_claims.bind_ahead(
                    self.store, claim, catalog=catalog, allocator=self._allocator
                )
        except (Conflict, NotLeading, Unavailable):
            raise
        except (InvalidRequest, TryAgain) as refusal:
            message = pasteable(str(refusal), self.store.url)
            return claim, Readiness(_reason_for(refusal), message, is_fault=True)
        return claim, Readiness()

    def _offer_to_choosy(self) -> None:
        """New addresses go first to the claims that name them, whatever the queue's order."""
        with self._offering:
            if (networks := self.view.catalog()) is not self._offered:
                for claim in self._waiting[_CERTAIN]:
                    with suppress(Conflict):
                        self._bind(claim)
                self._offered = networks

    def _report(self, claim: NICClaim, state: Readiness) -> None:
        conditions = claim.status.conditions
        if state.ready and not claim.status.addresses:
            # Its first pod or the cloud will bind it, so there is nothing to say yet.
            conditions = tuple(each for each in conditions if each.type != readiness.READY)
        else:
            conditions = state.set_in(conditions)
        reported = claim.with_status(phase=claim.status.phase or "Pending", conditions=conditions)
        if reported.to_wire() != claim.to_wire():
            self.store.update_status(reported)
            if state.is_fault:
                self.events.warning(claim, state.reason, state.message)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if new is None:
            return
        if new.deleting:
            self.queue.add(new.key, _SETTLE_SECONDS)
        elif _is_users(new) or user_claims.wants_binding(new) or new != deletion.protected(new):
            self.queue.add(new.key)
        elif new != self._equipped(new):
            self.queue.add(new.key, _SETTLE_SECONDS)  # Its ADD may have more to write.

    def _on_network(self, old: _Network | None, new: _Network | None) -> None:
        if not (old and new and old.spec == new.spec):
            self._retry_waiting(0)

    def _retry_waiting(self, delay: float) -> None:
        """A claim that would take any address comes after those that need a certain one."""
        for wish, later in ((_CERTAIN, 0), (_ANY, _SETTLE_SECONDS)):
            for key in self._waiting.keys(wish):
                self.queue.add(key, delay + later)

    def _on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        if old and not (new and new.owner == old.owner):
            self._retry_waiting(_SETTLE_SECONDS)


def _waits_for(claim: NICClaim) -> list[str]:
    wish = _CERTAIN if user_claims.names_addresses(claim) else _ANY
    return [wish] if user_claims.wants_binding(claim) else []


def _is_users(claim: NICClaim) -> bool:
    return ON_DEMAND_LABEL not in claim.metadata.labels


def _reason_for(refusal: Exception) -> str:
    if isinstance(refusal, Taken):
        return "AddressTaken"
    if isinstance(refusal, Exhausted):
        return "PoolFull"
    return "PoolUnavailable" if isinstance(refusal, TryAgain) else "CannotBind"
