"""Writing checked manifests to the store, and giving their claims addresses."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from podnic.cli import removal
from podnic.cli.manifests import edits, preflight
from podnic.cli.manifests.objects import Manifest
from podnic.cli.terminal import SeveralFaults
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.claiming import user_claims
from podnic.ipam.selection.catalog import Catalog
from podnic.model.addressing.wires import SETTLE_DOUBT
from podnic.model.base import Resource
from podnic.model.errors import InvalidRequest, TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.kinds import KINDS
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Conflict, Store, Unavailable, despite_conflicts


class Outcome(NamedTuple):
    item: Resource
    verb: str
    """created, configured or unchanged."""
    warning: str = ""
    failed: bool = False
    """The object is stored, but the file's promise was not kept."""


def apply(store: Store, manifests: Sequence[Manifest], *, dry_run: bool) -> Iterator[Outcome]:
    """Raises SeveralFaults before the first write. After another fault, apply again."""
    preflight.check(store, manifests)
    ordered = sorted(manifests, key=_turn)
    binder = None
    for manifest in ordered:
        outcome = despite_conflicts(partial(_write, store, manifest, dry_run))
        if isinstance(outcome.item, NICClaim) and not dry_run:
            binder = binder or _Binder(store)
            outcome = binder.bind(outcome, edits.is_restore(manifest.item))
        yield outcome


def wire_warnings(store: Store, manifests: Sequence[Manifest]) -> Iterator[str]:
    """For the VxNets that the files touch: whether they may be one wire with others."""
    items = [each.item for each in manifests]
    names = {each.name for each in items if isinstance(each, VxNet)}
    names |= {each.spec.vxnet for each in items if isinstance(each, IPPool)}
    catalog = Catalog.read(store) if names else Catalog((), ())
    for name in sorted(names):
        if (wire := catalog.wire(name)).unknown:
            yield f"vxnet/{name}: {wire.doubt}; {SETTLE_DOUBT}"


def _turn(manifest: Manifest) -> tuple[int, bool, bool]:
    """What others need comes first, and fixed addresses before those that could be any."""
    item = manifest.item
    takes_any = isinstance(item, NICClaim) and not user_claims.names_addresses(item)
    return KINDS.index(type(item)), takes_any, edits.was_waiting(item)


def _write(store: Store, manifest: Manifest, dry_run: bool) -> Outcome:
    wanted = manifest.item
    stored = preflight.current(store, wanted)
    if stored is None:
        item, verb = edits.new(wanted), "created"
        if not dry_run:
            removal.finish(store, wanted)
            item = store.create(item)
    else:
        if problems := edits.problems(stored, wanted):
            raise SeveralFaults([manifest.origin.describe(problem) for problem in problems])
        item = edits.edited(stored, wanted, shared=store.has_cluster)
        verb = "unchanged" if item.to_wire() == stored.to_wire() else "configured"
        if verb == "configured" and not dry_run:
            item = store.update(item)
    return Outcome(item, verb, "" if dry_run else _warning(store, item))


def _warning(store: Store, item: Resource) -> str:
    if item.deleting:
        return "it is being deleted, and goes once nothing uses it; then apply it again"
    if isinstance(item, IPPool) and not store.get(VxNet, item.spec.vxnet):
        return f"spec.vxnet: there is no VxNet {item.spec.vxnet} yet; create it"
    if isinstance(item, IPReservation) and not store.get(IPPool, item.spec.pool):
        return f"spec.pool: there is no pool {item.spec.pool} yet; create it"
    return ""


class _Binder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalog = Catalog.read(store)
        self._opened = preflight.opened(self._catalog)
        self._allocator = Allocator(store, "")

    def bind(self, outcome: Outcome, restoring: bool) -> Outcome:
        try:
            bound = despite_conflicts(partial(self._bind, outcome.item, restoring))
        except (Conflict, Unavailable):
            raise
        except (InvalidRequest, TryAgain) as error:
            return outcome._replace(warning=f"it has no address yet: {error}", failed=restoring)
        return outcome._replace(item=bound)

    def _bind(self, written: Resource, restoring: bool) -> Resource:
        claim = self._store.get(NICClaim, written.name, written.namespace)
        if claim is None or not (restoring or user_claims.wants_binding(claim)):
            return claim or written
        catalog = self._opened if restoring else self._catalog
        return user_claims.bind_ahead(
            self._store, claim, restoring=restoring, catalog=catalog, allocator=self._allocator
        )
