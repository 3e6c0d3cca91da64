"""A secondary interface beside the pod's others. Each address keeps to its own link.

Linux answers ARP for any of its addresses on any link, and routes a reply by its destination
alone. Two routing tables prevent that. One has this link's routes, for packets from its addresses.
The other, for packets from eth0's addresses, leads what this link would draw back to eth0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from podnic.features.protocol import Feature
from podnic.model import values
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.attachment import Attachment
from podnic.model.sandbox import InterfaceConfig
from podnic.model.values import IP, Network
from podnic.net import nic_sysctls
from podnic.net.netlink import addresses, routes, source_rules
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.routes import KernelRoute
from podnic.net.netlink.source_rules import SourceRule
from podnic.net.netns.sandbox import Sandbox

_PRIORITY = 32000
"""Behind what a chained plugin or a VPN adds later."""
_TO_NODE_METRIC = 7632
_ARP = {"ipv4/conf/all/arp_ignore": 1, "ipv4/conf/all/arp_announce": 2}


class _Layout(NamedTuple):
    routes: list[KernelRoute]
    rules: list[SourceRule]


class SecondaryFeature(Feature):
    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        for place in _places(record, sandbox) if record.own_link[1].keeps_to_link else ():
            missing, stale = _difference(record, sandbox, place)
            place.write_sysctls(_arp_corrections(place))
            _remove(place, stale)
            place.netlink.change(
                *map(routes.add, missing.routes), *map(source_rules.add, missing.rules)
            )

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        faults = []
        for place in _places(record, sandbox) if record.own_link[1].keeps_to_link else ():
            faults += [nic_sysctls.describe(*each) for each in _arp_corrections(place).items()]
            if any(part for layout in _difference(record, sandbox, place) for part in layout):
                faults.append(f"the routes that keep replies to {record.interface} are out of date")
        return faults

    def adapt(self, record: Attachment, sandbox: Sandbox) -> None:
        self.apply(record, sandbox)

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        if sandbox and record.interface != PRIMARY_INTERFACE:
            for place in _places(record, sandbox):
                _remove(place, _own_part(record, routes.listed(place), source_rules.listed(place)))


def _places(record: Attachment, sandbox: Sandbox) -> Iterator[Sandbox]:
    """A guard routes the pod's replies once more. A guest routes for itself."""
    yield sandbox
    where = record.sandbox if record.is_guarded and not record.for_guest else None
    if where and (pod := sandbox.host.find_sandbox(where)):
        with pod:
            yield pod


def _remove(place: Sandbox, layout: _Layout) -> None:
    place.netlink.change(
        *map(routes.delete, layout.routes), *map(source_rules.delete, layout.rules)
    )


def _arp_corrections(pod: Sandbox) -> dict[str, int]:
    return {path: _ARP[path] for path, value in pod.read_sysctls(_ARP).items() if not value}


def _difference(record: Attachment, place: Sandbox, pod: Sandbox) -> tuple[_Layout, _Layout]:
    """What is missing, and what is too much. A link that the pod has stripped needs nothing."""
    index, config = record.own_link
    present, assigned = routes.listed(pod), addresses.listed(pod)
    link, nic, primary = pod.link_at(index), place.link_at(index), pod.link_named(PRIMARY_INTERFACE)
    own = [a for a in assigned if a.index == index and a.ip in record.claim.ips]
    wanted = _own_table(index, config, own if link and link.up else [], present)
    if primary and primary.up and nic:
        sources = [a.ip for a in assigned if a.index == primary.index and not a.ip.is_link_local]
        # A link that is stacked on the node's own cannot reach the node.
        node_ips = pod.host.addresses() if nic.kind in ("macvlan", "ipvlan") else []
        back = _way_back(index, primary.index, sources, wanted.routes, present, node_ips)
        wanted = _Layout(wanted.routes + back.routes, wanted.rules + back.rules)
    found = _own_part(record, present, source_rules.listed(pod))
    wanted_keys, found_keys = ({_key(each) for each in x.routes} for x in (wanted, found))
    missing = [each for each in wanted.routes if _key(each) not in found_keys]
    # Another interface on this subnet may need a route to the node that this one does not.
    stale = [r for r in found.routes if _key(r) not in wanted_keys and r.table != routes.MAIN]
    return (
        _Layout(missing, [each for each in wanted.rules if each not in found.rules]),
        _Layout(stale, [each for each in found.rules if each not in wanted.rules]),
    )


def _key(route: KernelRoute) -> object:
    return route.table, route.destination, route.gateway, route.kind


def _own_part(
    record: Attachment, present: Sequence[KernelRoute], rules: Sequence[SourceRule]
) -> _Layout:
    index, config = record.own_link
    tables, drawn = (index, index + 1), _destinations(config)

    def leads_to_node(route: KernelRoute) -> bool:
        is_marked = (route.table, route.metric) == (routes.MAIN, _TO_NODE_METRIC)
        return is_marked and any(route.destination[0] in each for each in drawn)

    return _Layout(
        [each for each in present if each.table in tables or leads_to_node(each)],
        [each for each in rules if each.table in tables],
    )


def _destinations(config: InterfaceConfig) -> list[Network]:
    subnets = (Address.parse(0, text).subnet for text in config.addresses)
    return [*subnets, *(values.parse_network(route.dst) for route in config.routes)]


def _own_table(
    index: int, config: InterfaceConfig, own: Sequence[Address], present: Sequence[KernelRoute]
) -> _Layout:
    """The link's routes, as later plugins left them. The pool's gateway takes the other replies."""
    hops: dict[Network, IP | None] = {
        routes.EVERYWHERE[gateway.version]: gateway
        for gateway in map(values.parse_ip, config.gateways)
    }
    main = (each for each in present if (each.index, each.table) == (index, routes.MAIN))
    hops |= {
        each.destination: each.gateway
        for each in sorted(main, key=lambda each: -each.metric)
        if each.kind == routes.UNICAST and not each.destination.is_link_local
    }
    hops |= {each.subnet: None for each in own if each.subnet.num_addresses > 1}
    versions = {each.ip.version for each in own}
    return _Layout(
        [KernelRoute(index, to, hops[to], table=index) for to in hops if to.version in versions],
        [SourceRule(each.ip, _PRIORITY, index) for each in own],
    )


def _way_back(
    index: int,
    primary: int,
    sources: Sequence[IP],
    own: Sequence[KernelRoute],
    present: Sequence[KernelRoute],
    node_ips: Sequence[IP],
) -> _Layout:
    others = [
        each
        for each in present
        if each.table == routes.MAIN and each.index != index and each.metric != _TO_NODE_METRIC
    ]
    found = {
        _key(route): route
        for each in own
        if each.destination.prefixlen
        for route in _routes_back(each.destination, primary, index + 1, others, node_ips)
    }
    versions = {route.destination.version for route in found.values()}
    rules = [SourceRule(ip, _PRIORITY, index + 1) for ip in sources if ip.version in versions]
    return _Layout(list(found.values()), rules)


def _routes_back(
    drawn: Network, primary: int, table: int, others: Sequence[KernelRoute], node_ips: Sequence[IP]
) -> Iterator[KernelRoute]:
    """The way that eth0 would take to these addresses, were there no other interface."""
    near = [each for each in others if each.destination.overlaps(drawn)]
    inner = [each.destination for each in near if each.destination.prefixlen > drawn.prefixlen]
    covering = (each for each in near if each.index == primary and each.destination not in inner)
    best = min(covering, key=lambda r: (-r.destination.prefixlen, r.metric), default=None)
    if best is None:
        return
    back = KernelRoute(primary, drawn, best.gateway, table=table)
    yield back
    yield from (KernelRoute(0, to, table=table, kind=routes.THROW) for to in inner)
    for ip in node_ips:
        if ip in drawn and not any(ip in to for to in inner):
            to_node = routes.to_host(ip)
            yield replace(back, destination=to_node, table=routes.MAIN, metric=_TO_NODE_METRIC)
