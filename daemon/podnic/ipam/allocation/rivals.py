"""Taking the lock on one certain address, and saying who stands in the way."""

from collections.abc import Sequence

from podnic.ipam.allocation import orphans
from podnic.model import values
from podnic.model.addressing.wires import Wire
from podnic.model.annotations import WORKLOAD
from podnic.model.errors import TryAgain
from podnic.model.lifecycle import resting
from podnic.model.objects.allocation import (
    Allocation,
    Owner,
    allocation_name,
)
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.store.protocol import AlreadyExists, Conflict, Store


class Exhausted(TryAgain):
    """No source had an address to give."""


class Taken(Exhausted):
    """A fixed address or MAC is somebody else's."""

    def __init__(self, message: str, owners: Sequence[Owner] = (), *, fix: str = "") -> None:
        super().__init__(message, fix=fix)
        self.owners = owners


def seize(store: Store, wanted: Allocation) -> Allocation:
    """Create it, or return the one that stands in the way."""
    for _ in range(4):
        try:
            return store.create(wanted, durable=False)
        except AlreadyExists:
            rival = store.get(Allocation, wanted.name)
        if rival and may_wake(rival, wanted):
            woken = rival.with_metadata(
                labels=wanted.metadata.labels, annotations=wanted.metadata.annotations
            )
            return store.update(woken.replace(spec=wanted.spec.replace(rest=rival.spec.rest)))
        if rival and not orphans.free_if_orphan(store, rival):
            return rival
    raise Conflict(f"{wanted.spec.address} keeps changing hands", fix="try again")


def may_wake(found: Allocation, wanted: Allocation) -> bool:
    claim, workload = wanted.spec.claim, wanted.metadata.annotations.get(WORKLOAD, "")
    return claim is not None and resting.may_return_to(found, claim, workload)


def refuse_shared(store: Store, claim: NICClaim, wire: Wire) -> None:
    """Raise Taken if the claim's address or MAC is also given out under another name of its wire.

    Call it with the claim's own Allocations made. Of two rivals, at least one then sees the other.
    """
    chosen = [claim.status.mac] if claim.status.mac and wire.same else []
    for address in (*claim.ips, *chosen):
        if rival := rival_on(store, wire.same, address, claim.reference):
            taken = taken_by([rival], claim.reference)
            raise Taken(
                f"VxNets {claim.status.vxnet} and {rival.spec.vxnet} are one wire, "
                f"and {taken.reason}",
                taken.owners,
                fix=taken.fix,
            )


def rival_on(
    store: Store, vxnets: Sequence[str], address: values.IP | str, owner: Owner
) -> Allocation | None:
    for vxnet in vxnets:
        found = store.get(Allocation, allocation_name(vxnet, address))
        if found and found.owner != owner:
            if not orphans.free_if_orphan(store, found):
                return found
            if (kept := store.get(Allocation, found.name)) and kept.owner != owner:
                return kept  # It was passed on, or laid to rest.
    return None


def taken_by(rivals: Sequence[Allocation], asker: Owner | None = None) -> Taken:
    owners = [rival.owner for rival in rivals if rival.owner]
    named = "; ".join(f"{each.spec.address} {_state_of(each, asker)}" for each in rivals[:3])
    more = f", and {len(rivals) - 3} more are taken" if len(rivals) > 3 else ""
    fix = "wait for the pool's reuseDelay" if rivals[0].is_resting else "delete what has it"
    return Taken(f"{named}{more}", owners, fix=f"choose another, or {fix}")


def _state_of(allocation: Allocation, asker: Owner | None) -> str:
    owner = allocation.owner
    if allocation.is_resting:
        return "rests, since another workload has freed it"
    if isinstance(owner, ClaimReference):
        told = asker.namespace if isinstance(asker, ClaimReference) else ""
        return f"is taken by {owner.as_told_to(told if asker else owner.namespace)}"
    return f"is taken by {f'CloudNIC {owner.name}' if owner else f'Allocation {allocation.name}'}"
