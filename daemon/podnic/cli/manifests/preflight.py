"""Judging a set of manifests against the store, before the first write."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from podnic.cli.manifests import edits
from podnic.cli.manifests.objects import Manifest
from podnic.cli.terminal import SeveralFaults
from podnic.ipam.allocation import orphans
from podnic.ipam.claiming import deletion, user_claims
from podnic.ipam.selection import reservations
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.plans import Option
from podnic.model import values
from podnic.model.base import Problem, Resource
from podnic.model.errors import InvalidRequest
from podnic.model.kube.core import Namespace
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import R, Refused, Store


def check(store: Store, manifests: Sequence[Manifest]) -> None:
    """Raises SeveralFaults. What may mend by itself, such as a pool that comes later, passes."""
    judge = _Judge(store, [manifest.item for manifest in manifests])
    faults = [each.origin.describe(p) for each in manifests for p in judge.problems(each.item)]
    if faults:
        raise SeveralFaults(faults)


def current(store: Store, wanted: R) -> R | None:
    """The stored object, unless its deletion waits for nothing but a controller."""
    stored = store.get(type(wanted), wanted.name, wanted.namespace)
    if stored and stored.deleting and not deletion.unprotected(stored).metadata.finalizers:
        return stored if deletion.user_of(store, stored) else None
    return stored


def opened(catalog: Catalog) -> Catalog:
    """For a restore. Who may use a pool is checked again on every ADD (rule 4)."""
    pools = (p.with_spec(namespaces=(), namespace_selector=None) for p in catalog.pools.values())
    return Catalog(pools, catalog.vxnets.values())


class _Judge:
    def __init__(self, store: Store, items: Sequence[Resource]) -> None:
        self._store = store
        stored = Catalog.read(store)
        pools = [*stored.pools.values(), *(i for i in items if isinstance(i, IPPool))]
        self._catalog = Catalog(
            {pool.name: pool.with_spec(paused=False) for pool in pools}.values(),
            [*stored.vxnets.values(), *(i for i in items if isinstance(i, VxNet))],
            reservations=_after_applying(stored.reservations, items),
        )
        self._opened = opened(self._catalog)
        self._lacks_namespace = cache(partial(_lacks_namespace, store))
        self._awaits_network = cache(partial(_awaits_network, self._catalog))
        self._promised: dict[str, NICClaim] = {}

    def problems(self, wanted: Resource) -> Iterator[Problem]:
        stored = current(self._store, wanted)
        if stored:
            yield from edits.problems(stored, wanted)
        if isinstance(wanted, IPReservation) and not edits.is_restore(wanted):
            is_unchanged = isinstance(stored, IPReservation) and stored.spec == wanted.spec
            if not is_unchanged and (misfit := reservations.misfit(wanted, self._catalog)):
                yield misfit[1]
        if isinstance(wanted, IPPool) and wanted.spec.failover and not self._store.has_cluster:
            yield Problem("spec.failover", "only Kubernetes can replace a pod; remove it")
        if not isinstance(wanted, NICClaim):
            return
        if self._lacks_namespace(wanted.namespace):
            fix = f"run `kubectl create namespace {wanted.namespace}`"
            yield Problem("metadata.namespace", f"there is no such namespace; {fix}")
        elif not (edits.was_waiting(wanted) or (isinstance(stored, NICClaim) and stored.ips)):
            yield from self._binding_problems(wanted)

    def _binding_problems(self, claim: NICClaim) -> Iterator[Problem]:
        if not (claim.spec.pools or claim.spec.ips) or self._awaits_network(claim.spec.pools):
            return
        restoring = edits.is_restore(claim)
        catalog = self._opened if restoring else self._catalog
        try:
            plan = user_claims.plan_ahead(self._store, claim, catalog, restoring=restoring)
        except InvalidRequest as error:
            yield _as_problem(claim, error)
            return
        if len(plan.options) == 1:
            for field, address in _without_alternative(plan.options[0], plan.mac):
                name = allocation_name(plan.options[0].vxnet.name, address)
                if rival := self._rival(name, claim):
                    fix = "choose another, or delete what has it"
                    yield Problem(field, f"{address} is taken by {rival}; {fix}")

    def _rival(self, name: str, claim: NICClaim) -> str:
        first = self._promised.setdefault(name, claim)
        if first is not claim:
            return f"claim {first.key}, which is applied with it"
        allocation = self._store.get(Allocation, name)
        if allocation is None:
            return ""
        owner = allocation.owner
        if owner and not isinstance(owner, ClaimReference):
            nic = self._store.get(CloudNIC, owner.name)
            owner = nic.spec.claim if nic else None
        if not isinstance(owner, ClaimReference) or owner.key == claim.key:
            return ""
        fresh = self._store.get(NICClaim, owner.name, owner.namespace)
        return "" if fresh is None or _is_stale(allocation, fresh) else f"claim {owner.key}"


def _after_applying(stored: list[IPReservation], items: Sequence[Resource]) -> list[IPReservation]:
    """One that is edited counts as new, so that it is the one to be refused for an overlap."""
    given = [each for each in items if isinstance(each, IPReservation)]
    specs = {each.name: each.spec for each in given}
    kept = {each.name: each for each in stored if specs.get(each.name, each.spec) == each.spec}
    return [*kept.values(), *(each for each in given if each.name not in kept)]


def _awaits_network(catalog: Catalog, named: tuple[str, ...]) -> bool:
    pools, vxnets = catalog.pools, catalog.vxnets
    names = named or pools
    return not names or any(n not in pools or pools[n].spec.vxnet not in vxnets for n in names)


def _is_stale(allocation: Allocation, fresh: NICClaim) -> bool:
    return allocation.spec.claim is not None and orphans.is_orphan(allocation, fresh)


def _without_alternative(option: Option, mac: str) -> Iterator[tuple[str, values.IP | str]]:
    for sources in option.families:
        addresses = {source.address for source in sources}
        if len(addresses) == 1 and (address := addresses.pop()):
            yield "spec.ips", address
    if mac:
        yield "spec.mac", mac


def _as_problem(claim: NICClaim, error: InvalidRequest) -> Problem:
    fields = {f"spec.{key} of claim {claim.key}": f"spec.{key}" for key in ("pools", "ips", "mac")}
    subject, bare = error.subject or ("", error)
    return Problem(fields[subject], str(bare)) if subject in fields else Problem("spec", str(error))


def _lacks_namespace(store: Store, name: str) -> bool:
    try:
        return store.has_cluster and store.get(Namespace, name) is None
    except Refused:
        return False  # The user may not read namespaces, and the write will tell.
