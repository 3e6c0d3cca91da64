"""Putting back the Allocations of a bound claim, after somebody has deleted or edited them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from podnic.ipam.allocation import orphans
from podnic.model.addressing import macs
from podnic.model.base import find_condition, set_condition
from podnic.model.errors import TryAgain
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import Fence, NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.model.objects.readiness import READY
from podnic.model.values import parse_ip
from podnic.store.events import Recorder
from podnic.store.protocol import Store, despite_conflicts

CONFLICT = "AddressConflict"
"""Why a claim is not Ready: another claim has the lock on one of its addresses."""
LOCKED = "AddressesLocked"
"""A pool's condition. It is there, and False, while the store refuses to take a lock back."""


class Repair(NamedTuple):
    restored: list[str]
    """The addresses whose locks were put back."""
    conflict: str
    """Why the claim must not start a pod. Empty if it may."""

    def tell(self, events: Recorder, owner: NICClaim | CloudNIC) -> None:
        if self.restored:
            addresses = ", ".join(self.restored)
            message = f"put back the Allocation of {addresses}, which was deleted or edited"
            events.warning(owner, "AllocationRestored", message)
        if self.conflict:
            events.warning(owner, "AddressConflict", self.conflict)


def needed_by(claim: NICClaim) -> list[Allocation]:
    """The locks that a claim must own. A CloudNIC owns its own."""
    status = claim.status
    if status.cloud_nic or not status.addresses:
        return []
    try:
        locked = list(zip(claim.ips, status.pools, strict=True))
    except ValueError:
        return []  # A damaged status does not say what to lock.
    wanted = [Allocation.of(status.vxnet, ip, pool, claim.reference) for ip, pool in locked]
    if status.mac and status.mac != macs.derive(status.vxnet, claim.ips):
        wanted.append(Allocation.of(status.vxnet, status.mac, "", claim.reference))
    return wanted


def looks_intact(claim: NICClaim, find: Callable[[Allocation], Allocation | None]) -> bool:
    """Whether a cache shows nothing to repair. `find` looks a lock up in it."""
    return not conflict_of(claim) and all(_matches(find(each), each) for each in needed_by(claim))


def conflict_of(claim: NICClaim) -> str:
    ready = find_condition(claim.status.conditions, READY)
    return ready.message if ready and ready.reason == CONFLICT else ""


def missing_in(pool: IPPool) -> str:
    """Why a missing Allocation does not mean a free address in this pool. Empty if it does."""
    locked = find_condition(pool.status.conditions, LOCKED)
    return locked.message if locked and locked.status == "False" else ""


def admit(
    store: Store, events: Recorder, claim: NICClaim, pools: Sequence[IPPool], *, binds: bool
) -> None:
    """Raise TryAgain unless the claim may start a pod. With `binds`, its locks are new."""
    if binds:
        for pool in pools:
            if why := missing_in(pool):
                raise TryAgain(f"pool {pool.name} gives out no address now: {why}")
        return
    outcome = repair(store, claim)
    outcome.tell(events, claim)
    if outcome.conflict:
        raise TryAgain(f"claim {claim.key} starts no pod: {outcome.conflict}")


def repair(store: Store, seen: NICClaim) -> Repair:
    """Give a claim its locks back, or mark it as in conflict. `seen` may be out of date."""
    restored, conflict = [], ""
    for wanted in needed_by(seen):
        outcome = despite_conflicts(partial(_restore, store, seen, wanted))
        if isinstance(outcome, NICClaim):
            conflict = conflict or _explain(wanted, outcome, seen)
        elif outcome:
            restored.append(wanted.spec.address)
    if conflict != conflict_of(seen):
        despite_conflicts(partial(_mark, store, seen, conflict))
    return Repair(restored, conflict)


def needed_by_nic(nic: CloudNIC) -> list[Allocation]:
    if not nic.ip or not nic.status.pool or nic.deleting:
        return []
    return [Allocation.of(nic.spec.vxnet, parse_ip(nic.ip), nic.status.pool, nic.reference)]


def repair_nic(store: Store, seen: CloudNIC) -> Repair:
    """A lock with a living owner stays: the cloud refuses a rival, which then gives it up."""
    for wanted in needed_by_nic(seen):
        found = store.get(Allocation, wanted.name)
        owner = orphans.owner_of(store, found) if found else None
        if found and owner and not orphans.is_orphan(found, owner):
            continue
        nic = store.get(CloudNIC, seen.name)
        if nic and wanted in needed_by_nic(nic):
            put = store.update(found.owned_by(nic.reference)) if found else store.create(wanted)
            orphans.free_if_orphan(store, put)
            return Repair([seen.ip], "")
    return Repair([], "")


def _restore(store: Store, seen: NICClaim, wanted: Allocation) -> NICClaim | bool:
    """The claim that keeps the lock from this one, or else whether the lock had been lost."""
    found = store.get(Allocation, wanted.name)
    if _matches(found, wanted):
        return False
    # Read second: a lock that was freed in good order went after its claim.
    claim = _read(store, seen)
    if claim is None or wanted.name not in (each.name for each in needed_by(claim)):
        return False
    if found is None:
        orphans.free_if_orphan(store, store.create(wanted))  # The claim may have gone by now.
        return True
    owner = orphans.owner_of(store, found)
    if isinstance(owner, CloudNIC):
        return False
    rival = owner if owner and owner.uid != claim.uid and _counts_on(owner, wanted) else None
    if rival and _rank(rival) >= _rank(claim):
        return rival
    labels = found.owned_by(claim.reference).metadata.labels | wanted.metadata.labels
    spec = wanted.spec.replace(next=found.spec.next)
    written = store.update(found.with_metadata(labels=labels).replace(spec=spec))
    if rival:
        # This write also makes an ADD that is about to take the rival lose its swap.
        despite_conflicts(partial(_mark, store, rival, _explain(wanted, claim, rival)))
    orphans.free_if_orphan(store, written)
    return found.owner != wanted.owner


def _matches(found: Allocation | None, wanted: Allocation) -> bool:
    def terms(each: Allocation) -> object:
        return each.owner, each.spec.vxnet, each.spec.address, each.spec.pool

    if found is None or terms(found) != terms(wanted):
        return False
    return wanted.metadata.labels.items() <= found.metadata.labels.items()


def _counts_on(owner: NICClaim, lock: Allocation) -> bool:
    return not owner.status.addresses or orphans.lists(owner, lock)


def _rank(claim: NICClaim) -> tuple[bool, bool]:
    """A running pod comes before an idle claim, and that before one which is not bound yet."""
    return claim.status.holder is not None, bool(claim.status.addresses)


def _explain(lock: Allocation, rival: NICClaim, told: NICClaim) -> str:
    named = rival.reference.as_told_to(told.namespace)
    return (
        f"{named} also has {lock.spec.address}, because Allocation {lock.name} was "
        "deleted or edited; delete one of the two claims, and its pod"
    )


def _mark(store: Store, seen: NICClaim, conflict: str) -> None:
    claim = _read(store, seen)
    if claim is None or conflict_of(claim) == conflict:
        return
    conditions = claim.status.conditions
    if not conflict:
        claim = claim.with_status(conditions=tuple(c for c in conditions if c.type != READY))
    else:
        claim = claim.with_status(
            conditions=set_condition(conditions, READY, False, CONFLICT, conflict)
        )
        if claim.status.addresses and not (claim.status.holder or claim.status.fence):
            # An older daemon does not know the condition, but a fence makes it probe first.
            claim = claim.with_status(fence=Fence(reason="Suspected"))
    store.update_status(claim)


def _read(store: Store, seen: NICClaim) -> NICClaim | None:
    claim = store.get(NICClaim, seen.name, seen.namespace)
    return claim if claim and claim.uid == seen.uid else None
