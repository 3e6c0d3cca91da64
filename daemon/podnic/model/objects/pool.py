"""IPPool: addresses of one family on one VxNet, and who may have them."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache

from pydantic import Field

from podnic.model import values
from podnic.model.addressing.address_space import AddressSpace, Span
from podnic.model.base import Condition, Model, Problem, Resource
from podnic.model.kube.selectors import LabelSelector, NodeSelector
from podnic.model.lifecycle import retention

NEEDS_LEASE = "only a lease can fence the old pod; set leaseSeconds too"


class Range(Model):
    start_ip: values.IPText = Field(alias="startIP")
    """The first address."""
    end_ip: values.IPText = Field(alias="endIP")
    """The last address, inclusive."""

    @property
    def span(self) -> Span:
        return int(values.parse_ip(self.start_ip)), int(values.parse_ip(self.end_ip))


class Route(Model):
    dst: values.NetworkText
    """The destination, as a CIDR."""
    gw: values.IPText | None = None
    """The next hop. By default the pool's gateway; without one, or for multicast, on-link."""


class IPPoolSpec(Model):
    vxnet: str
    """The VxNet that the addresses are on."""
    subnet: values.NetworkText
    """The subnet, as a CIDR. Pods get its prefix length."""
    gateway: values.IPText | None = None
    """Gives eth0 its default route. Never allocated."""
    gateway_on_link: bool = False
    """The gateway, and the next hops of routes, may lie outside the subnet."""
    ranges: tuple[Range, ...] = ()
    """The parts of the subnet to allocate from. By default all of it."""
    exclusions: tuple[Range, ...] = ()
    """Addresses never to allocate."""
    routes: tuple[Route, ...] = ()
    """More routes for the pods."""
    default: bool = False
    """Serve pods that name no pool."""
    namespaces: tuple[str, ...] = ()
    """If set, only these namespaces and those that namespaceSelector matches may use the pool."""
    namespace_selector: LabelSelector | None = None
    """If set, only namespaces that match and those listed in namespaces may use the pool."""
    node_selector: NodeSelector | None = None
    """If set, only pods on these nodes may use the pool."""
    retain: retention.RetainText | None = None
    """Retention for pods that name none: never, workload, always, or an idle time such as 30m."""
    reuse_delay: retention.DurationText | None = None
    """A freed address goes to no other workload for this long, such as 1h."""
    paused: bool = False
    """No new allocations or holds. Running pods are not affected."""
    probe: bool = False
    """Ask the wire before an address's first use, and refuse an address that answers."""
    per_node_block_size: int | None = Field(default=None, ge=1)
    """Give each node a block of this many addresses to allocate from first."""
    lease_seconds: int | None = Field(default=None, ge=5, le=86400)
    """A silent node's pods lose their addresses after this long, so that others can take them."""
    failover: bool = False
    """With leaseSeconds: once the lease has fenced a pod, podnic has it replaced."""
    source_check: bool = False
    """A pod can send only from its own addresses and MAC, and no router advertisement."""
    guard: bool = False
    """Keep the NIC and its rules outside the pod, where NET_ADMIN cannot reach them."""


class Block(Range):
    node_name: str
    """The node that allocates from this block first."""


class Suspect(Model):
    address: str
    """An address that was freed without its holder's word."""
    node: str
    """The node that may still have it."""
    since: datetime
    """When it was freed."""


class IPPoolStatus(Model):
    total: int | None = None
    """How many addresses the pool can hand out, capped at 2^53."""
    used: int | None = None
    """How many are allocated, retained ones included."""
    retained: int | None = None
    """How many are allocated to a claim that no pod holds."""
    reserved: int | None = None
    """How many are not allocated, and kept by an IPReservation."""
    resting: int | None = None
    """How many have been freed, and wait for reuseDelay to pass. They count as used."""
    allocations: tuple[Block, ...] = ()
    """Each node's block."""
    suspects: tuple[Suspect, ...] = ()
    """Addresses that are probed on the wire before their next use."""
    conditions: tuple[Condition, ...] = ()
    """Ready is False if it hands out nothing new, UpToDate if an edit left claims behind."""


class IPPool(Resource):
    """Addresses of one family on one VxNet."""

    KIND = "IPPool"
    PLURAL = "ippools"

    spec: IPPoolSpec
    """The addresses, their routes, and who may use them."""
    status: IPPoolStatus = IPPoolStatus()
    """How full the pool is."""

    @property
    def subnet(self) -> values.Network:
        """Like `space`, only for a pool without problems."""
        return values.parse_network(self.spec.subnet)

    @property
    def family(self) -> int:
        """4 or 6, also for a pool with problems."""
        return 6 if ":" in self.spec.subnet else 4

    @property
    def space(self) -> AddressSpace:
        holes = (*(each.span for each in self.spec.exclusions), *self._routers())
        return _space(self.subnet, tuple(each.span for each in self.spec.ranges), holes)

    @property
    def hosts(self) -> AddressSpace:
        """The whole subnet but its routers, whatever the ranges and exclusions say."""
        return _space(self.subnet, (), self._routers())

    @property
    def reuse_seconds(self) -> float:
        """A delay that makes no sense lasts until it is corrected."""
        if self.spec.reuse_delay is None:
            return 0
        delay = retention.idle_time(self.spec.reuse_delay)
        return float("inf") if delay is None else delay.total_seconds()

    def _routers(self) -> tuple[Span, ...]:
        hops = [self.spec.gateway, *(route.gw for route in self.spec.routes)]
        return tuple((int(values.parse_ip(hop)),) * 2 for hop in hops if hop)

    def next_hop(self, route: Route) -> str | None:
        """None for a route that is on the link."""
        is_multicast = values.parse_network(route.dst).is_multicast
        return route.gw or (None if is_multicast else self.spec.gateway)

    def block_of(self, node: str) -> Block | None:
        return next((block for block in self.status.allocations if block.node_name == node), None)

    def problems(self) -> list[Problem]:
        found = list(self._syntax_problems()) or list(self._address_problems())
        if not found and not self.space.spans:
            return [Problem("spec.exclusions", "no address is left; exclude less or widen ranges")]
        return found

    def _ranges(self) -> Iterator[tuple[str, Range]]:
        for field in ("ranges", "exclusions"):
            for index, each in enumerate(getattr(self.spec, field)):
                yield f"spec.{field}[{index}]", each

    def _addresses(self) -> Iterator[tuple[str, str | None]]:
        yield "spec.gateway", self.spec.gateway
        for path, each in self._ranges():
            yield f"{path}.startIP", each.start_ip
            yield f"{path}.endIP", each.end_ip
        for index, route in enumerate(self.spec.routes):
            yield f"spec.routes[{index}].gw", route.gw

    def _syntax_problems(self) -> Iterator[Problem]:
        spec = self.spec
        yield from values.check("metadata.name", values.parse_short_name, self.name)
        yield from values.check("spec.vxnet", values.parse_short_name, spec.vxnet)
        yield from values.check("spec.subnet", values.parse_network, spec.subnet)
        yield from values.check("spec.retain", retention.parse_retain, spec.retain)
        yield from values.check("spec.reuseDelay", retention.parse_duration, spec.reuse_delay)
        if spec.failover and not spec.lease_seconds:
            yield Problem("spec.failover", NEEDS_LEASE)
        for path, address in self._addresses():
            yield from values.check(path, values.parse_ip, address)
        for index, route in enumerate(spec.routes):
            yield from values.check(f"spec.routes[{index}].dst", values.parse_network, route.dst)
        for index, namespace in enumerate(spec.namespaces):
            yield from values.check(f"spec.namespaces[{index}]", values.parse_short_name, namespace)
        if spec.namespace_selector:
            yield from spec.namespace_selector.problems("spec.namespaceSelector")
        if spec.node_selector:
            yield from spec.node_selector.problems("spec.nodeSelector")

    def _address_problems(self) -> Iterator[Problem]:
        subnet = self.subnet
        if subnet.is_multicast or subnet.is_loopback or not int(subnet.network_address):
            yield Problem("spec.subnet", f"{subnet} is not a unicast subnet; use the underlay's")
        for path, text in self._addresses():
            address = values.parse_ip(text) if text else None
            is_router = path.endswith(("gateway", "gw"))
            has_broadcast = subnet.version == 4 and subnet.prefixlen < 31
            if (
                address
                and address not in subnet
                and not (is_router and self._is_neighbour(address))
            ):
                fix = "use an address inside it"
                fix += (
                    ", or set gatewayOnLink" if is_router and not self.spec.gateway_on_link else ""
                )
                yield Problem(path, f"{address} is outside {subnet}; {fix}")
            elif is_router and has_broadcast and address == subnet.broadcast_address:
                yield Problem(path, f"{address} is the broadcast address; use the router's")
        for path, each in self._ranges():
            if each.span[0] > each.span[1]:
                message = f"startIP {each.start_ip} is after endIP {each.end_ip}; swap them"
                yield Problem(path, message)
        yield from self._route_problems()

    def _is_neighbour(self, router: values.IP) -> bool:
        """Whether pods can reach a router that is outside the subnet."""
        is_host = not (router.is_multicast or router.is_loopback or router.is_unspecified)
        is_on_link = self.spec.gateway_on_link or (router.version == 6 and router.is_link_local)
        return router.version == self.family and is_host and is_on_link

    def _route_problems(self) -> Iterator[Problem]:
        """Routes that the kernel would never use."""
        subnet, hops = self.subnet, dict[values.Network, str | None]()
        for index, route in enumerate(self.spec.routes):
            path, to, hop = (
                f"spec.routes[{index}]",
                values.parse_network(route.dst),
                self.next_hop(route),
            )
            if to.version != subnet.version:
                message = f"{route.dst} is not IPv{subnet.version}; move it to a pool of its family"
                yield Problem(f"{path}.dst", message)
            elif to.is_loopback or (to.is_multicast and to.version == 6):
                yield Problem(f"{path}.dst", f"Linux uses no such route to {to}; remove it")
            elif to == subnet and route.gw:
                yield Problem(f"{path}.gw", f"pods reach their subnet {to} directly; remove it")
            elif hops.setdefault(to, hop) != hop:
                yield Problem(f"{path}.dst", f"{to} already has another next hop; keep one route")


@lru_cache(maxsize=256)
def _space(
    subnet: values.Network, ranges: tuple[Span, ...], holes: tuple[Span, ...]
) -> AddressSpace:
    return AddressSpace.of(subnet, ranges, holes)
