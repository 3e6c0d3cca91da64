"""The manifests that bring back what users wrote, and retained claims, in an empty store."""

from collections.abc import Sequence

from podnic.cli.manifests.edits import RESTORE, WAITING
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.reservations import misfit
from podnic.model.annotations import BOUND, TRANSFERRED_FROM
from podnic.model.base import Metadata, Resource
from podnic.model.lifecycle import carrying
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.reservation import IPReservation
from podnic.store.protocol import R

_LEFT_OUT = ("kubectl.kubernetes.io/last-applied-configuration", BOUND, TRANSFERRED_FROM)


def export(catalog: Catalog, claims: Sequence[NICClaim]) -> list[Resource]:
    """What is being deleted is left out, unless something that stays needs it."""
    kept = [claim for claim in claims if claim.retained and not claim.deleting]
    needed = {name for claim in kept for name in claim.status.pools}
    pools = [pool for pool in catalog.pools.values() if not pool.deleting or pool.name in needed]
    needed = {pool.spec.vxnet for pool in pools}
    vxnets = [each for each in catalog.vxnets.values() if not each.deleting or each.name in needed]
    reservations = (_as_it_is(each, catalog) for each in catalog.reservations if not each.deleting)
    pinned = (_pinned(claim, catalog) for claim in kept)
    return [_portable(item) for item in (*vxnets, *pools, *reservations, *pinned)]


def faults(items: Sequence[Resource]) -> list[str]:
    """What would keep `podnic apply` from taking the export back."""
    return [
        f"{item.KIND} {item.key} is exported, but cannot be restored as it is: {problem}"
        for item in items
        for problem in item.problems()
    ]


def _as_it_is(reservation: IPReservation, catalog: Catalog) -> IPReservation:
    """One that needs mending must not keep the rest from being restored."""
    pool = catalog.pools.get(reservation.spec.pool)
    vxnet = pool.spec.vxnet if pool else ""
    overlaps = any(len(catalog.reservations_of(vxnet, ip)) > 1 for ip in reservation.ips)
    return _marked(reservation, "true") if overlaps or misfit(reservation, catalog) else reservation


def _marked(item: R, mark: str) -> R:
    return item.with_metadata(annotations=item.metadata.annotations | {RESTORE: mark})


def _pinned(claim: NICClaim, catalog: Catalog) -> NICClaim:
    """The claim, asking for exactly what it has."""
    status = claim.status
    if not status.addresses:
        asking = carrying.asking(claim)
        return _marked(asking, WAITING) if asking.spec.pools or asking.spec.ips else asking
    vxnet = catalog.vxnets.get(status.vxnet)
    keeps_own_mac = vxnet and vxnet.provider_spec.keeps_mac
    pinned = claim.with_spec(
        pools=tuple(dict.fromkeys(status.pools)),
        ips=tuple(map(str, claim.ips)),
        mac=None if keeps_own_mac else status.mac or None,
    )
    return _marked(pinned, "true")


def _portable(item: Resource) -> Resource:
    """Without what only this store understands: another cluster would collect an owner's UID."""
    old = item.metadata
    annotations = {key: value for key, value in old.annotations.items() if key not in _LEFT_OUT}
    metadata = Metadata(
        name=old.name, namespace=old.namespace, labels=old.labels, annotations=annotations
    )
    return type(item).model_validate({"metadata": metadata, "spec": item.__dict__["spec"]})
