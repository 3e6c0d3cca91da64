"""Carrying out a plan. Whatever write it stops after, the next plan picks up from there."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from podnic.ipam import history
from podnic.ipam.allocation import orphans
from podnic.ipam.claiming import claims, deletion
from podnic.migrate.adoption import Adoption
from podnic.migrate.plan import Plan
from podnic.migrate.takeover import MIGRATING, stays_paused
from podnic.model.annotations import MIGRATED_FROM
from podnic.model.base import now
from podnic.model.errors import TryAgain
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.hold_log import HoldEntry
from podnic.model.objects.pool import IPPool
from podnic.store.protocol import AlreadyExists, ClusterStore, Gone, despite_conflicts

_WRITERS = 8


def carry_out(store: ClusterStore, plan: Plan) -> None:
    takeover = plan.takeover
    for vxnet in takeover.vxnets:
        with suppress(AlreadyExists):
            store.create(deletion.protected(vxnet))
    for pool in plan.pools:
        despite_conflicts(partial(_prepare, store, pool))
    with ThreadPoolExecutor(_WRITERS) as writers:
        adoptions = (partial(_adopt, store, each) for each in plan.adoptions)
        list(writers.map(despite_conflicts, adoptions))
    for pool in plan.pools:
        despite_conflicts(partial(_open, store, pool.name, takeover.system))
    for key, nodes in takeover.annotations.items():
        for node in nodes:
            with suppress(Gone):
                store.patch(node, {"metadata": {"annotations": {key: None}}})
    if takeover.config_map:
        # Only the version that was read and saved.
        store.delete(takeover.config_map, same_version=True)


def _prepare(store: ClusterStore, wanted: IPPool) -> None:
    """Paused from its first moment, so that no daemon hands out an address that is in use."""
    pool = store.get(IPPool, wanted.name) or wanted
    if MIGRATING not in pool.metadata.annotations:
        marks = {**pool.metadata.annotations, MIGRATING: str(pool.spec.paused).lower()}
        paused = deletion.protected(pool).with_metadata(annotations=marks).with_spec(paused=True)
        pool = store.update(paused) if pool.uid else store.create(paused)
    if not set(wanted.status.allocations) <= set(pool.status.allocations):
        store.update_status(pool.with_status(allocations=wanted.status.allocations))


def _open(store: ClusterStore, name: str, system: str) -> None:
    pool = store.get(IPPool, name)
    if pool and MIGRATING in pool.metadata.annotations:
        marks = {**pool.metadata.annotations, MIGRATED_FROM: system}
        del marks[MIGRATING]
        store.update(pool.with_metadata(annotations=marks).with_spec(paused=stays_paused(pool)))


def _adopt(store: ClusterStore, adoption: Adoption) -> None:
    """Rule 1's order. The addresses and the hold are written together, so they are never idle."""
    wanted = adoption.claim.status
    assert wanted.holder
    claim = claims.ensure(store, adoption.claim)
    holder = claim.status.holder
    if set(claim.ips) not in (set(), set(adoption.claim.ips)) or claim.deleting or holder:
        if holder and holder.replace(since=None) == wanted.holder:
            return
        raise TryAgain(f"claim {claim.key} for {adoption.user} came into other use meanwhile")
    if claim != deletion.protected(claim):
        claim = store.update(deletion.protected(claim))
    for address, pool in zip(adoption.claim.ips, wanted.pools, strict=True):
        _allocate(store, Allocation.of(wanted.vxnet, address, pool, claim.reference), adoption)
    holder = wanted.holder.replace(since=now())
    history.tell(HoldEntry.of(claims.take(store, _bound(claim, adoption.claim), holder), holder))


def _bound(claim: NICClaim, like: NICClaim) -> NICClaim:
    status = like.status
    addresses = dict(zip(status.addresses, status.pools, strict=True))
    return claim if claim.ips else holds.bind(claim, status.vxnet, addresses, status.mac)


def _allocate(store: ClusterStore, wanted: Allocation, adoption: Adoption) -> None:
    try:
        store.create(wanted)
    except AlreadyExists:
        rival = store.get(Allocation, wanted.name)
        if rival is None or orphans.free_if_orphan(store, rival):
            raise
        if rival.owner != wanted.owner:
            address = wanted.spec.address
            raise TryAgain(f"{address} of {adoption.user} was allocated meanwhile") from None
