"""The pools, VxNets and reservations as last read, and who may use them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_network

from podnic.ipam.selection.requester import Requester
from podnic.model.addressing.address_space import AddressSpace
from podnic.model.addressing.wires import Wire, wire_of
from podnic.model.base import Problem
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.kube.core import Namespace
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.pool import IPPool, Range, Suspect
from podnic.model.objects.readiness import delay_problem, mtu_problem
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import IP, Network
from podnic.store.protocol import NotServed, Refused, Store

_ALLOCATION_FIELDS = ("spec.ranges", "spec.exclusions", "spec.retain", "spec.reuseDelay")


class WrongNode(InvalidRequest):
    """The pod could have its address on another node."""

    selector_of = ""
    """The pool or VxNet whose nodeSelector leaves this node out."""


class Catalog:
    def __init__(
        self,
        pools: Iterable[IPPool],
        vxnets: Iterable[VxNet],
        reaches: Sequence[Sequence[Reach]] = (),
        reservations: Sequence[IPReservation] | None = (),
    ) -> None:
        """`reaches` has what nodes have found of the VxNets, one entry for each node.

        `reservations` is None for a reader who may not list them.
        """
        self.pools = {pool.name: pool for pool in sorted(pools, key=lambda pool: pool.name)}
        self.vxnets = {vxnet.name: vxnet for vxnet in vxnets}
        self._reaches = reaches
        self._given = reservations
        self.sees_reservations = reservations is not None
        self.reservations = sorted(reservations or (), key=_seniority)
        self._wires: dict[str, Wire] = {}
        self._offered: dict[str, IPPool] = {}

    @classmethod
    def read(cls, store: Store) -> "Catalog":
        return cls(store.list(IPPool), store.list(VxNet), reservations=read_reservations(store))

    @cached_property
    def problems(self) -> dict[str, list[Problem]]:
        """By pool name."""
        return {name: pool.problems() for name, pool in self.pools.items()}

    @property
    def valid_pools(self) -> list[IPPool]:
        return [pool for pool in self.pools.values() if not self.problems[pool.name]]

    @cached_property
    def _vxnet_problems(self) -> dict[str, list[Problem]]:
        return {name: vxnet.problems() for name, vxnet in self.vxnets.items()}

    @cached_property
    def _subnets(self) -> dict[str, list[Network]]:
        found = defaultdict(list)
        for pool in self.pools.values():
            with suppress(ValueError):
                found[pool.spec.vxnet].append(pool.subnet)
        return found

    @cached_property
    def defaults(self) -> list[IPPool]:
        return [pool for pool in self.pools.values() if pool.spec.default]

    @cached_property
    def _by_length(self) -> dict[int, dict[Network, list[IPPool]]]:
        found: dict[int, dict[Network, list[IPPool]]] = defaultdict(lambda: defaultdict(list))
        for pool in self.pools.values():
            with suppress(ValueError):
                found[pool.subnet.prefixlen][pool.subnet].append(pool)
        return found

    def around(self, addresses: Iterable[IP]) -> list[IPPool]:
        """The pools whose subnet has one of these, by name, without a look at every pool."""
        names = {
            pool.name
            for address in addresses
            for length, pools in self._by_length.items()
            if length <= address.max_prefixlen
            for pool in pools.get(ip_network((address, length), strict=False), ())
        }
        return [self.pools[name] for name in sorted(names)]

    @cached_property
    def _closed_spaces(self) -> list[tuple[IPPool, AddressSpace]]:
        """A closed pool with a fault elsewhere in its spec still keeps its addresses."""
        found = []
        for pool in filter(_is_closed, self.pools.values()):
            with suppress(ValueError):
                found.append((pool, pool.space))
        return found

    def with_vxnets(self, vxnets: Sequence[VxNet]) -> "Catalog":
        if {each.name: each for each in vxnets} == self.vxnets:
            return self
        return Catalog(self.pools.values(), vxnets, self._reaches, self._given)

    def with_pools(self, pools: Iterable[IPPool]) -> "Catalog":
        return Catalog(pools, self.vxnets.values(), self._reaches, self._given)

    @cached_property
    def has_reuse_delay(self) -> bool:
        return any(pool.spec.reuse_delay for pool in self.pools.values())

    @cached_property
    def _reserved(self) -> dict[IP, list[IPReservation]]:
        found = defaultdict(list)
        for reservation in self.reservations:
            for address in reservation.ips:
                found[address].append(reservation)
        return found

    def reservations_of(self, vxnet: str, address: IP) -> list[IPReservation]:
        """Oldest first. One that names no pool with this subnet counts on every wire."""

        def counts(pool: IPPool | None) -> bool:
            if pool is None or pool not in self.around([address]):
                return True
            return pool.spec.vxnet in (vxnet, *self.wire(vxnet).same)

        found = self._reserved.get(address, ())
        return [each for each in found if counts(self.pools.get(each.spec.pool))]

    def is_kept_from(self, namespace: str, vxnet: str, address: IP) -> bool:
        """Reservations that disagree about an address let nobody ask for it."""
        found = self.reservations_of(vxnet, address)
        return any(each.spec.namespace != namespace for each in found)

    def reserved_in(self, pool: IPPool) -> list[IP]:
        """Only for a valid pool."""
        if not self.reservations:
            return []
        space, vxnet = pool.space, pool.spec.vxnet
        return [ip for ip in self._reserved if ip in space and self.reservations_of(vxnet, ip)]

    def wire(self, vxnet: str) -> Wire:
        if vxnet not in self._wires and vxnet in self.vxnets and len(self.vxnets) > 1:
            everyone = self.vxnets.values()
            self._wires[vxnet] = wire_of(self.vxnets[vxnet], everyone, self._subnets, self._reaches)
        return self._wires.get(vxnet, Wire())

    def suspects(self, vxnet: str) -> Iterator[Suspect]:
        """Those that may be on its wire. Older controllers mark only the pool."""
        wire = self.wire(vxnet)
        names = (vxnet, *wire.same, *wire.unknown)
        for found in filter(None, map(self.vxnets.get, names)):
            yield from found.status.suspects
        for pool in self.pools.values():
            yield from pool.status.suspects if pool.spec.vxnet in names else ()

    def offered(self, pool: IPPool) -> IPPool:
        """A valid pool, with what closed pools and reservations keep from it as exclusions."""
        if pool.name not in self._offered:
            kept = tuple(
                Range(startIP=str(space.address(first)), endIP=str(space.address(last)))
                for _, space in self._keepers(pool)
                for first, last in space.spans
            )
            kept += tuple(Range(startIP=str(ip), endIP=str(ip)) for ip in self.reserved_in(pool))
            exclusions = (*pool.spec.exclusions, *kept)
            self._offered[pool.name] = pool.with_spec(exclusions=exclusions) if kept else pool
        return self._offered[pool.name]

    def keeper(self, pool: IPPool, address: IP, namespace: Namespace) -> IPPool | None:
        """The closed pool that keeps this address from the namespace, if it asks through `pool`."""
        keepers = [(each, space.size) for each, space in self._keepers(pool) if address in space]
        narrowest = [each for each, size in keepers if size == min(size for _, size in keepers)]
        if any(admits(each, namespace) for each in narrowest):
            return None
        return next(iter(narrowest), None)

    def _keepers(self, pool: IPPool) -> Iterator[tuple[IPPool, AddressSpace]]:
        """A closed pool goes before an open one, and of two closed ones the smaller."""
        vxnets = (pool.spec.vxnet, *self.wire(pool.spec.vxnet).same)
        for other, space in self._closed_spaces:
            if (
                other.spec.vxnet in vxnets
                and space.subnet.overlaps(pool.subnet)
                and _audience(other) != _audience(pool)
                and not (_is_closed(pool) and pool.space.size <= space.size)
            ):
                yield other, space

    def closed(self, pool: IPPool, requester: Requester) -> InvalidRequest | None:
        """Why the pool is not meant for this pod where it is (rule 4)."""
        if not admits(pool, requester.namespace):
            return InvalidRequest(
                f"pool {pool.name} is closed to namespace {requester.namespace.name}",
                fix="use another pool, or add the namespace to the pool's spec.namespaces",
            )
        node = requester.node
        vxnet = self.vxnets.get(pool.spec.vxnet)
        selectors = {
            f"pool {pool.name}": pool.spec.node_selector,
            f"VxNet {pool.spec.vxnet}": vxnet.spec.node_selector if vxnet else None,
        }
        for subject, selector in selectors.items():
            if node and selector and not selector.matches(node.name, node.metadata.labels):
                refusal = WrongNode(
                    f"node {node.name} is outside the nodeSelector of {subject}",
                    fix="run the pod on a node that matches",
                )
                refusal.selector_of = subject
                return refusal
        return None

    def unusable(self, pool: IPPool, *, allocating: bool) -> PodnicError | None:
        """Why the pool serves nobody now. Fewer faults stop an address that it gave earlier."""
        for problem in self.problems[pool.name]:
            if allocating or not problem.field.startswith(_ALLOCATION_FIELDS):
                return InvalidRequest(f"pool {pool.name} is invalid: {problem}")
        vxnet = self.vxnets.get(pool.spec.vxnet)
        if vxnet is None:
            return InvalidRequest(
                f"pool {pool.name} is on VxNet {pool.spec.vxnet}, which does not exist",
                fix="create it",
            )
        for problem in self._vxnet_problems[vxnet.name]:
            return InvalidRequest(f"VxNet {vxnet.name} is invalid: {problem}")
        if too_small := mtu_problem(pool, vxnet):
            return InvalidRequest(too_small, fix="raise it")
        if allocating and (unkept := delay_problem(pool, vxnet)):
            return InvalidRequest(unkept, fix="remove it")
        if allocating and pool.status.reserved and not self.sees_reservations:
            return Refused(
                f"pool {pool.name} has reserved addresses, and ipreservations may not be listed",
                fix="grant that right (podnic's roles are in packaging/rbac)",
            )
        if allocating and (pool.deleting or vxnet.deleting):
            return InvalidRequest(
                f"pool {pool.name} or its VxNet is being deleted", fix="use another"
            )
        if pool.spec.paused:
            return TryAgain(f"pool {pool.name} is paused", fix="set its spec.paused to false")
        return None


def read_reservations(store: Store) -> list[IPReservation] | None:
    """CRDs or roles may still be those of a release without them. None if it is the roles."""
    try:
        return store.list(IPReservation)
    except NotServed:
        return []
    except Refused:
        return None


def _seniority(reservation: IPReservation) -> tuple[float, str]:
    created = reservation.metadata.creation_timestamp
    return created.timestamp() if created else float("inf"), reservation.name


def _is_closed(pool: IPPool) -> bool:
    return bool(pool.spec.namespaces) or pool.spec.namespace_selector is not None


def _audience(pool: IPPool) -> object:
    return set(pool.spec.namespaces), pool.spec.namespace_selector


def admits(pool: IPPool, namespace: Namespace) -> bool:
    listed, selector = pool.spec.namespaces, pool.spec.namespace_selector
    if not _is_closed(pool):
        return True
    return namespace.name in listed or bool(
        selector and selector.matches(namespace.metadata.labels)
    )
