"""Rule 2: the one way in which an Allocation is freed."""

from podnic.model.addressing import macs
from podnic.model.objects.allocation import (
    OWNER_LABEL,
    Allocation,
    CloudNICReference,
    allocation_name,
)
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.store.protocol import Conflict, Selector, Store


def is_orphan(allocation: Allocation, fresh: NICClaim | CloudNIC | None) -> bool:
    """Judge by a read of its owner's name that began after the Allocation was read."""
    owner = allocation.owner
    if owner is None:
        return False
    if fresh is None or fresh.uid != owner.uid:
        return True
    if isinstance(fresh, CloudNIC) or not fresh.status.addresses:
        return False
    return not lists(fresh, allocation)


def lists(claim: NICClaim, allocation: Allocation) -> bool:
    """Whether the claim has this address or MAC, on this VxNet."""
    listed = {claim.status.mac, *map(str, claim.ips)}
    return claim.status.vxnet == allocation.spec.vxnet and allocation.spec.address in listed


def free_if_orphan(store: Store, allocation: Allocation) -> bool:
    """Whether it was deleted or passed on. False if it has changed meanwhile."""
    fresh = owner_of(store, allocation)
    if not is_orphan(allocation, fresh):
        return False
    heir = allocation.spec.next
    try:
        if isinstance(fresh, NICClaim) and lists(fresh, allocation):
            # A claim that is restored from a backup has its addresses, but a new UID.
            store.update(allocation.owned_by(fresh.reference), durable=False)
        elif heir and _still_waits(store, heir):
            store.update(allocation.owned_by(heir), durable=False)
        else:
            # The version as well as the UID: passing it on changes the owner and keeps the UID.
            store.delete(allocation, same_version=True, durable=False)
    except Conflict:
        return False
    return True


def owned_by(store: Store, uid: str) -> list[Allocation]:
    return store.list(Allocation, Selector(labels={OWNER_LABEL: uid}))


def free_orphans_of(store: Store, uid: str) -> list[Allocation]:
    """Free what an owner no longer needs, and return that."""
    return [each for each in owned_by(store, uid) if free_if_orphan(store, each)]


def free_addresses_of(store: Store, removed: NICClaim) -> list[Allocation]:
    """Like `free_orphans_of`, for a claim with addresses that has just been removed.

    To list by label, an API server goes through every Allocation, so there they are read by name.
    One that an interrupted ADD left over is then the controller's to free.
    """
    if not store.has_cluster:
        return free_orphans_of(store, removed.uid)
    status = removed.status
    chosen_mac = status.mac not in ("", macs.derive(status.vxnet, removed.ips))
    locked = () if status.cloud_nic else (*removed.ips, *([status.mac] if chosen_mac else ()))
    found = (store.get(Allocation, allocation_name(status.vxnet, each)) for each in locked)
    owned = (each for each in found if each and each.owner == removed.reference)
    return [each for each in owned if free_if_orphan(store, each)]


def owner_of(store: Store, allocation: Allocation) -> NICClaim | CloudNIC | None:
    """A fresh read of whatever has its owner's name now."""
    match allocation.owner:
        case ClaimReference(name=name, namespace=namespace):
            return store.get(NICClaim, name, namespace)
        case CloudNICReference(name=name):
            return store.get(CloudNIC, name)
    return None


def _still_waits(store: Store, heir: ClaimReference) -> bool:
    claim = store.get(NICClaim, heir.name, heir.namespace)
    return claim is not None and claim.uid == heir.uid and not claim.status.addresses
