"""Rule 2: the one way in which an Allocation is freed."""

from collections.abc import Callable
from contextlib import suppress

from podnic.ipam.selection.catalog import Catalog, admits
from podnic.ipam.selection.requester import bare_namespace
from podnic.model.addressing import macs
from podnic.model.base import now
from podnic.model.errors import InvalidRequest
from podnic.model.kube.core import Namespace
from podnic.model.lifecycle import carrying, resting
from podnic.model.objects.allocation import (
    OWNER_LABEL,
    RESTING_LABEL,
    Allocation,
    CloudNICReference,
    allocation_name,
)
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.model.values import host_of
from podnic.store.protocol import Conflict, Selector, Store

PoolReader = Callable[[str], IPPool | None]
"""A daemon's watch of pools, which spares each DEL a request."""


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


def free_if_orphan(
    store: Store, allocation: Allocation, *, was_used: bool = True, pools: PoolReader | None = None
) -> bool:
    """Whether it was deleted, passed on or laid to rest. False if it has changed meanwhile.

    Pass `was_used` as False only if no pod has run with it under this owner.
    """
    if allocation.is_resting:
        return _end_rest(store, allocation)
    fresh = owner_of(store, allocation)
    if not is_orphan(allocation, fresh):
        return False
    heir, owner = allocation.spec.next, allocation.owner
    was_used = was_used and not (fresh and owner and fresh.uid == owner.uid)
    try:
        if isinstance(fresh, NICClaim) and lists(fresh, allocation):
            # A claim that is restored from a backup has its addresses, but a new UID.
            store.update(allocation.owned_by(fresh.reference), durable=False)
            return True
        # One that is passed on notes its rest too, since its next owner may go without using it.
        rested = _rested(store, allocation, was_used, pools)
        if heir and still_waits(store, heir):
            store.update((rested or allocation).owned_by(heir).used_by(""), durable=False)
        elif isinstance(fresh, NICClaim) and _asks_again(store, fresh, allocation):
            store.update((rested or allocation).owned_by(fresh.reference), durable=False)
        elif rested:
            store.update(rested, durable=False)
        else:
            # The version as well as the UID: passing it on changes the owner and keeps the UID.
            store.delete(allocation, same_version=True, durable=False)
    except Conflict:
        return False
    return True


def end_rests(store: Store) -> None:
    for allocation in store.list(Allocation, Selector(labels={RESTING_LABEL: "true"})):
        free_if_orphan(store, allocation)


def _rested(
    store: Store, allocation: Allocation, was_used: bool, pools: PoolReader | None
) -> Allocation | None:
    at, name = now(), allocation.spec.pool
    if allocation.is_mac or not (was_used or allocation.spec.rest):
        return None
    pool = pools(name) if pools else store.get(IPPool, name)
    if not (pool and pool.spec.reuse_delay):
        return None
    rested = resting.laid_to_rest(allocation, at, was_used=was_used)
    return rested if rested and resting.seconds_left(rested, pool, at) else None


def _end_rest(store: Store, allocation: Allocation) -> bool:
    if resting.seconds_left(allocation, store.get(IPPool, allocation.spec.pool), now()):
        return False
    try:
        store.delete(allocation, same_version=True, durable=False)
    except Conflict:
        return False
    return True


def _asks_again(store: Store, claim: NICClaim, allocation: Allocation) -> bool:
    """Whether it was restored without its status, and may have this address back."""
    spec, asked = allocation.spec, list[str]()
    with suppress(InvalidRequest):
        asked += carrying.asking(claim).spec.ips if carrying.has_lost_status(claim) else ()
    if spec.address not in asked:
        return False
    catalog = Catalog.read(store)
    pool = catalog.pools.get(spec.pool)
    found = store.get(Namespace, claim.namespace) if store.has_cluster else None
    if pool is None or not admits(pool, found or bare_namespace(claim.namespace)):
        return False
    return not catalog.is_kept_from(claim.namespace, spec.vxnet, host_of(spec.address))


def owned_by(store: Store, uid: str) -> list[Allocation]:
    """Each is read afresh. One that another client has only just made may be missing."""
    listed = store.list(Allocation, Selector(labels={OWNER_LABEL: uid}), stale_ok=True)
    if not store.has_cluster:
        return listed
    found = (store.get(Allocation, each.name) for each in listed)
    return [each for each in found if each and each.metadata.labels.get(OWNER_LABEL) == uid]


def free_orphans_of(store: Store, uid: str, *, was_used: bool = True) -> list[Allocation]:
    """Free what an owner no longer needs, and return that."""
    return [each for each in owned_by(store, uid) if free_if_orphan(store, each, was_used=was_used)]


def free_addresses_of(
    store: Store, removed: NICClaim, *, was_used: bool = True, pools: PoolReader | None = None
) -> list[Allocation]:
    """Like `free_orphans_of`, for a claim with addresses that has just been removed.

    To list by label, an API server goes through every Allocation, so there they are read by name.
    One that an interrupted ADD left over is then the controller's to free.
    """
    if not store.has_cluster:
        return free_orphans_of(store, removed.uid, was_used=was_used)
    status = removed.status
    chosen_mac = status.mac not in ("", macs.derive(status.vxnet, removed.ips))
    locked = () if status.cloud_nic else (*removed.ips, *([status.mac] if chosen_mac else ()))
    found = (store.get(Allocation, allocation_name(status.vxnet, each)) for each in locked)
    owned = (each for each in found if each and each.owner == removed.reference)
    return [each for each in owned if free_if_orphan(store, each, was_used=was_used, pools=pools)]


def owner_of(store: Store, allocation: Allocation) -> NICClaim | CloudNIC | None:
    """A fresh read of whatever has its owner's name now."""
    match allocation.owner:
        case ClaimReference(name=name, namespace=namespace):
            return store.get(NICClaim, name, namespace)
        case CloudNICReference(name=name):
            return store.get(CloudNIC, name)
    return None


def still_waits(store: Store, heir: ClaimReference) -> bool:
    claim = store.get(NICClaim, heir.name, heir.namespace)
    return claim is not None and claim.uid == heir.uid and not claim.status.addresses
