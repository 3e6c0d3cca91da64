"""The node's side of routed pods: their routes, and those that a BGP speaker exports.

The main table has a route to each pod, for the node itself. The VxNet's table is only announced.
Under a lease both must end by themselves. An IPv6 route can expire, and IPv4's go when their link
loses its last address, so the gateway's address has the lease's lifetime.

FRR 8 cannot read the VxNet's table, so it exports the main table's routes. It also never notices an
IPv4 route that goes in that way. So a leased one has a metric that its config ignores, and it
exports the peer of the gateway's address instead.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial

from podnic.model import values
from podnic.model.errors import IOFailure
from podnic.model.objects.route_counter import WORST_METRIC
from podnic.model.objects.vxnet import Routed
from podnic.model.sandbox import NIC, Export
from podnic.model.values import IP, Network
from podnic.net import nftables, side_links
from podnic.net.netlink import addresses, links, routes
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.framing import Request
from podnic.net.netlink.routes import KernelRoute
from podnic.net.netns.sandbox import Host, Link
from podnic.providers.routed import rules

Blocks = Mapping[int, set[Network]]

PROTOCOL = 176
"""Marks podnic's routes. No other is ever removed."""
_DISTANT = 200 << 24
"""FRR takes a metric's highest byte as the route's distance."""


class Routing:
    """Safe to call from any thread."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.RLock()
        self._nics: dict[int, NIC] = {}

    @cached_property
    def blocks(self) -> Blocks:
        """By table. At first, those that an earlier run has left."""
        found = defaultdict(set)
        for route in routes.made_by(self._host, PROTOCOL):
            if route.kind == routes.UNREACHABLE:
                found[route.table].add(route.destination)
        return dict(found)

    def link_of(self, nic: NIC) -> Link | None:
        return links.named(self._host, side_links.forwarded_name(nic.index))

    def is_connected(self, nic: NIC) -> bool:
        """False once its lease has run out."""
        link = self.link_of(nic)
        return link is not None and self._gateway_on(link) is not None

    def covers(self, table: int, ip: IP) -> bool:
        return any(ip in block for block in self.blocks.get(table, ()))

    def is_in_use(self, ip: IP) -> bool:
        return any(each == ip for _, each in self._held())

    def keep(self, nic: NIC) -> None:
        with self._lock:
            self._nics[nic.index] = nic

    def connect(self, nic: NIC, lifetime: int | None) -> None:
        """Make the node the pod's gateway."""
        host, link = self._host, self._require(nic)
        has_ipv6 = any(":" in each.address for each in nic.exports)
        wanted = _sysctls(link.name, has_ipv6, is_leased=lifetime is not None)
        found = host.read_sysctls(wanted)
        host.write_sysctls({path: wanted[path] for path in wanted if found[path] != wanted[path]})
        # With this scope, the node never takes it as the source of its own packets.
        adding = partial(addresses.add, lifetime=lifetime, scope=addresses.HOST_SCOPE)
        gateways = [adding(_gateway(link, 4))]
        for export in (each for each in nic.exports if lifetime and ":" not in each.address):
            with_peer = replace(_gateway(link, 4), peer=values.parse_ip(export.address))
            gateways = [addresses.with_metric(adding(with_peer), export.metric)]
        gateways += [addresses.add(_gateway(link, 6))] * has_ipv6
        host.netlink.change(links.change(link.index, up=True), *gateways)

    def announce(self, nic: NIC) -> None:
        with self._lock:
            self.keep(nic)
            self._keep_rules()
            self._add(nic, self._require(nic))

    def withdraw(self, nic: NIC) -> None:
        """Routes would go with their link, but a speaker hears of that only later."""
        with self._lock:
            self._nics.pop(nic.index, None)
            if link := self.link_of(nic):
                own = (_route(link, each, nic.table) for each in nic.exports)
                self._host.netlink.change(*map(routes.delete, own))

    def set_blocks(self, blocks: Blocks) -> None:
        """Also puts back what was flushed. An address is never without a route in between."""
        with self._lock:
            tables = {*blocks, *self.blocks, *(nic.table for nic in self._nics.values())}
            self.blocks = {table: set(blocks.get(table, ())) for table in tables}
            for table in tables:
                self._sync(table)
            self.blocks = {table: own for table, own in self.blocks.items() if table in blocks}
            if self.blocks or self._nics:
                self._keep_rules()
            else:
                nftables.remove(self._host, rules.EMPTY)

    def uncovered_by(self, blocks: Blocks) -> list[IP]:
        """The pods' addresses that would need routes of their own from then on."""
        return [
            ip
            for table, ip in self._held()
            if self.covers(table, ip) and not any(ip in each for each in blocks.get(table, ()))
        ]

    def missing(self) -> tuple[str, ...]:
        """The pods' addresses that their table has no route for."""
        with self._lock:
            held = self._held()
            present = {
                table: {each.destination for each in routes.in_table(self._host, table)}
                for table in {table for table, _ in held}
            }
        return tuple(
            str(ip)
            for table, ip in held
            if routes.to_host(ip) not in present[table]
            and not any(ip in each for each in present[table] & self.blocks.get(table, set()))
        )

    def found(self, nic: NIC) -> tuple[Export, ...]:
        link = self.link_of(nic)
        return tuple(
            Export(
                address=str(each.destination[0]),
                metric=each.metric & WORST_METRIC,
                despite_block=True,
            )
            for each in (routes.through(self._host, link.index) if link else ())
            if (each.table, each.protocol) == (routes.MAIN, PROTOCOL)
            if each.metric != WORST_METRIC | _DISTANT
        )

    def faults(self, nic: NIC) -> Iterator[str]:
        link = self.link_of(nic)
        if link is None or not link.up:
            yield f"its link {side_links.forwarded_name(nic.index)} on the node is down or missing"
            return
        present, assigned = (
            routes.through(self._host, link.index),
            addresses.listed(self._host, link.index),
        )
        for version in {4, *(values.parse_ip(each.address).version for each in nic.exports)}:
            if (gateway := _gateway(link, version)).ip not in (each.ip for each in assigned):
                yield f"the node does not have the gateway's address {gateway.ip} on {link.name}"
        for route in self._wanted(nic, link):
            if route not in present:
                yield f"the node's table {route.table} has no route to {route.destination[0]}"
        if not nftables.exists(self._host, rules.EMPTY):
            yield f"the node's nftables table inet {rules.EMPTY.name} is missing"

    def _require(self, nic: NIC) -> Link:
        if (link := self.link_of(nic)) is None:
            raise IOFailure("the pod's link has vanished: its end on the node was removed")
        return link

    def _is_exported(self, nic: NIC, export: Export) -> bool:
        return export.despite_block or not self.covers(nic.table, values.parse_ip(export.address))

    def _wanted(self, nic: NIC, link: Link) -> Iterator[KernelRoute]:
        for export in nic.exports:
            yield _route(link, export, routes.MAIN)
            if self._is_exported(nic, export):
                yield _route(link, export, nic.table)

    def _add(self, nic: NIC, link: Link) -> None:
        """For as long as the gateway's address lasts, and not at all if that has expired."""
        if link.up and (gateway := self._gateway_on(link)):
            adding = (_adding(each, gateway.lifetime) for each in self._wanted(nic, link))
            self._host.netlink.change(*adding)

    def _gateway_on(self, link: Link) -> Address | None:
        assigned, wanted = addresses.listed(self._host, link.index), _gateway(link, 4).ip
        return next((each for each in assigned if each.ip == wanted and each.lifetime != 0), None)

    def _sync(self, table: int) -> None:
        host, listed = self._host, routes.in_table(self._host, table)
        present = {(r.destination, r.metric): r for r in listed if r.protocol == PROTOCOL}
        if len(present) < len(listed):
            self.blocks[table].clear()  # The table is another's, and no new pod gets it either.
        wanted = {(block, WORST_METRIC) for block in self.blocks[table]}
        host.netlink.change(*(routes.add(_block(to, table)) for to, _ in wanted - present.keys()))
        stale = {key for key in present if key[1] == WORST_METRIC} - wanted
        for nic in (each for each in self._nics.values() if each.table == table):
            keys = {
                (_prefix(each), each.metric): self._is_exported(nic, each) for each in nic.exports
            }
            stale |= {key for key, is_wanted in keys.items() if not is_wanted and key in present}
            is_short = any(is_wanted and key not in present for key, is_wanted in keys.items())
            if is_short and (link := self.link_of(nic)):
                self._add(nic, link)
        host.netlink.change(*(routes.delete(present[key]) for key in stale))

    def _held(self) -> list[tuple[int, IP]]:
        nics = self._nics.copy().values()
        return [(nic.table, values.parse_ip(each.address)) for nic in nics for each in nic.exports]

    def _keep_rules(self) -> None:
        blocks = frozenset(block for own in self.blocks.values() for block in own)
        nftables.ensure(self._host, rules.table(blocks))


def _sysctls(name: str, has_ipv6: bool, *, is_leased: bool) -> dict[str, int]:
    wanted = {"ipv4/ip_forward": 1, f"ipv4/conf/{name}/forwarding": 1}
    if not has_ipv6:
        return wanted | {f"ipv6/conf/{name}/disable_ipv6": 1}
    quiet = {"addr_gen_mode": 1, "accept_ra": 0, "disable_ipv6": 0}
    # An expired route stays in sight of the speaker until it is collected, by default for 30 s.
    prompt = {"ipv6/route/gc_interval": 1} if is_leased else {}
    return wanted | prompt | {f"ipv6/conf/{name}/{key}": value for key, value in quiet.items()}


def _gateway(link: Link, version: int) -> Address:
    return Address.parse(link.index, Routed.GATEWAYS[version] + "/64" * (version == 6))


def _prefix(export: Export) -> Network:
    return routes.to_host(values.parse_ip(export.address))


def _route(link: Link, export: Export, table: int) -> KernelRoute:
    return KernelRoute(
        link.index, _prefix(export), table=table, metric=export.metric, protocol=PROTOCOL
    )


def _block(to: Network, table: int) -> KernelRoute:
    unreachable = KernelRoute(0, to, table=table, kind=routes.UNREACHABLE)
    return replace(unreachable, metric=WORST_METRIC, protocol=PROTOCOL)


def _adding(route: KernelRoute, lifetime: int | None) -> Request:
    is_ipv6 = route.destination.version == 6
    if route.table == routes.MAIN:
        metric = WORST_METRIC if lifetime and not is_ipv6 else route.metric
        route = replace(route, metric=metric | _DISTANT)
    return routes.add_for(route, lifetime) if lifetime and is_ipv6 else routes.add(route)
