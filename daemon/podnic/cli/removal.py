"""Deleting objects to the end, since one host may have no controller to finish the job."""

from contextlib import suppress
from functools import partial

from podnic.ipam.allocation import orphans, suspects
from podnic.ipam.claiming import deletion
from podnic.model.base import Resource
from podnic.model.errors import InvalidRequest
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Refused, Store, despite_conflicts


def delete(store: Store, item: Resource) -> str:
    """Delete the object of this UID. Returns what keeps it, or "" if it is gone."""
    despite_conflicts(partial(_mark, store, item))
    return finish(store, item)


def finish(store: Store, item: Resource) -> str:
    """Let go of the object of this name if it is being deleted. Returns what keeps it."""
    return despite_conflicts(partial(_finish, store, item))


def finish_networks(store: Store) -> list[Resource]:
    """Let go of the pools and VxNets whose last user has just gone, and return them."""
    gone: list[Resource] = []
    with suppress(Refused):  # A tenant may delete its claims, and leaves this to the controller.
        for kind in (IPPool, VxNet):
            gone += [item for item in store.list(kind) if item.deleting and not finish(store, item)]
    return gone


def _mark(store: Store, item: Resource) -> None:
    fresh = store.get(type(item), item.name, item.namespace)
    if fresh is None or fresh.uid != item.uid or fresh.deleting:
        return
    if isinstance(fresh, Allocation) and fresh.owner:
        _free(store, fresh)
        _mark(store, item)  # It may have been laid to rest, or passed on.
        return
    if isinstance(fresh, (NICClaim, IPPool, VxNet)):
        # One that kubectl made has no finalizer until a controller has seen it.
        fresh = store.update(deletion.protected(fresh))
    if isinstance(fresh, NICClaim):
        suspects.mark_suspects(store, fresh)
    store.delete(fresh, same_version=True)


def _free(store: Store, allocation: Allocation) -> None:
    if not orphans.free_if_orphan(store, allocation):
        claim, nic = allocation.spec.claim, allocation.spec.cloud_nic
        owner = f"claim {claim.key}" if claim else f"cloudnic {nic.name if nic else ''}"
        raise InvalidRequest(
            f"{allocation.spec.address} belongs to {owner}, and could be given out twice",
            fix=f"run `podnic delete {owner}`",
        )


def _finish(store: Store, item: Resource) -> str:
    fresh = store.get(type(item), item.name, item.namespace)
    if fresh is None or not fresh.deleting:
        if isinstance(item, NICClaim) and item.uid:
            _free_addresses(store, item)
        return ""
    if not isinstance(fresh, (NICClaim, IPPool, VxNet)):
        return "the controller has to clean up after it"
    if isinstance(fresh, NICClaim):
        suspects.mark_suspects(store, fresh)
    return deletion.finish_deletion(store, fresh)


def _free_addresses(store: Store, claim: NICClaim) -> None:
    with suppress(Refused):  # As in `finish_networks`.
        orphans.free_orphans_of(store, claim.uid)
