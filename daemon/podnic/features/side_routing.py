"""The pod's half of the service path: which packets leave by the side link."""

import socket
from collections.abc import Iterator
from dataclasses import replace

from podnic.model import values
from podnic.model.sandbox import InterfaceConfig
from podnic.model.values import IP, Network
from podnic.net import interfaces, nftables, side_links
from podnic.net import nft_expressions as nft
from podnic.net.netlink import addresses, links, routes, source_rules
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.routes import KernelRoute, MarkRule
from podnic.net.netlink.source_rules import SourceRule
from podnic.net.netns.sandbox import CHOSEN_INDEXES, Sandbox
from podnic.net.nftables import Chain, Table

# The side link resolves no neighbours, so nothing has to own these.
GATEWAYS = {4: values.parse_ip("169.254.1.1"), 6: values.parse_ip("fe80::1")}
# REDIRECT needs an address on the link. A copy of the pod's own would outlive an unplugged NIC.
# Their narrow scope keeps the kernel from choosing these as a source.
_STAND_INS = {4: "169.254.255.1", 6: "fe80::2"}
BY_NODE = 1 << 24
"""Marks a connection that came in by the side link."""
REPLY_TABLE = 7630
_REPLY_RULES = {version: MarkRule(version, 7630, BY_NODE, REPLY_TABLE) for version in (4, 6)}
_BY_SOURCE_PRIORITY, _JUST_BEFORE_MAIN, _SIDE_GROUP = 7631, 32765, 7630

# Replies follow the connection back, whoever the client is: NodePorts keep its address.
# Socket marks would spare the NIC's traffic the tracking, but clash with a pod's own marks.
_BY_SIDE, _BY_NIC = nft.arrives_by(side_links.POD_NAME), nft.does_not_arrive_by(side_links.POD_NAME)
# One UDP socket may ask both directly and through a Service, which looks like one connection here.
_DATAGRAM = nft.is_protocol(socket.IPPROTO_UDP) + nft.is_request()
_MARK_INBOUND = (
    _BY_SIDE + nft.opens_connection() + nft.mark_connection(BY_NODE),
    _DATAGRAM + _BY_SIDE + nft.mark_connection(BY_NODE),
    _DATAGRAM + _BY_NIC + nft.unmark_connection(BY_NODE),
)
_MARK_REPLIES = nft.connection_is_marked(BY_NODE) + nft.mark_packet(BY_NODE)
_TABLE = Table(
    nftables.INET,
    "podnic",
    (
        Chain("inbound", "filter", nftables.PREROUTING, -150, _MARK_INBOUND),
        Chain("replies", "route", nftables.OUTPUT, -150, (_MARK_REPLIES,)),
    ),
)


def install(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    """Needs the side link up, and the pod's addresses in place. Idempotent."""
    _add_routing(sandbox, index, config)
    if not nftables.create(sandbox, _TABLE):
        nftables.ensure(sandbox, _TABLE)


def refresh(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    """`install`, after dropping routes to addresses that the node no longer has."""
    wanted = _wanted_routes(sandbox, index, config)
    stale = _stale_routes(index, config, wanted, routes.listed(sandbox))
    sandbox.netlink.change(*map(routes.delete, stale))
    _add_routing(sandbox, index, config)
    nftables.ensure(sandbox, _TABLE)
    overtake_source_rules(sandbox, index, config)


def overtake_source_rules(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    """sbr sends all that comes from the pod's address out of the NIC. The side link goes first."""
    missing, ahead = _source_rule_changes(sandbox, config)
    if missing or ahead:
        sandbox.netlink.change(
            links.put_in_group(side_links.pod_index(index), _SIDE_GROUP),
            *map(source_rules.add, missing),
            *(source_rules.add(replace(each, priority=_JUST_BEFORE_MAIN)) for each in ahead),
            *map(source_rules.delete, ahead),
        )


def remove(sandbox: Sandbox) -> None:
    """The routes go with the link."""
    sandbox.netlink.change(*map(routes.delete_rule, _REPLY_RULES.values()))
    nftables.remove(sandbox, _TABLE)


def faults(sandbox: Sandbox, index: int, config: InterfaceConfig) -> Iterator[str]:
    wanted, present = _wanted_routes(sandbox, index, config), routes.listed(sandbox)
    for route in wanted:
        if route not in present:
            yield f"the pod has no route to {route.destination} through the node"
    for route in _stale_routes(index, config, wanted, present):
        yield f"the pod has a stale route to {route.destination} on the service path"
    on_link = addresses.listed(sandbox, side_links.pod_index(index))
    for stand_in in _stand_ins(index, config):
        if stand_in not in on_link:
            yield f"address {stand_in.ip} is not on {side_links.POD_NAME}"
    for rule in _wanted_rules(config):
        if not routes.has_rule(sandbox, rule):
            yield f"the pod has no IPv{rule.version} routing rule for replies through the node"
    if any(_source_rule_changes(sandbox, config)):
        yield "a routing rule for the pod's address comes before the service path"
    if not nftables.is_intact(sandbox, _TABLE):
        yield f"the pod's nftables table inet {_TABLE.name} is missing or changed"


def destinations(host_cidrs: tuple[str, ...], node_ips: list[IP]) -> list[Network]:
    """The node answers through the side link, so a strict node expects questions there too."""
    ranges = list(dict.fromkeys(map(values.parse_network, host_cidrs)))
    uncovered = (ip for ip in node_ips if not any(ip in each for each in ranges))
    return ranges + [routes.to_host(ip) for ip in uncovered]


def found_host_cidrs(sandbox: Sandbox, index: int) -> tuple[str, ...]:
    """What `destinations` was given, as the pod's routes show it."""
    side, node = side_links.pod_index(index), set(map(routes.to_host, sandbox.host.addresses()))
    return tuple(
        str(route.destination)
        for route in routes.listed(sandbox)
        if (route.index, route.table) == (side, routes.MAIN)
        and route.gateway in GATEWAYS.values()
        and route.destination not in node
    )


def _source_rule_changes(
    sandbox: Sandbox, config: InterfaceConfig
) -> tuple[set[SourceRule], list[SourceRule]]:
    """podnic's rules that are missing, and those of others that are ahead of them."""
    own, present = interfaces.ips_of(config.addresses), source_rules.listed(sandbox)
    foreign = [
        each
        for each in present
        if each.source in own and routes.MAIN != each.table < CHOSEN_INDEXES.start
    ]
    wanted = {SourceRule(each.source, _BY_SOURCE_PRIORITY, routes.MAIN, True) for each in foreign}
    return wanted - set(present), [r for r in foreign if r.priority <= _BY_SOURCE_PRIORITY]


def _add_routing(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    sandbox.netlink.change(
        *map(routes.add, _wanted_routes(sandbox, index, config)),
        *map(routes.add_rule, _wanted_rules(config)),
        *(addresses.add(each, scope=addresses.HOST_SCOPE) for each in _stand_ins(index, config)),
    )


def _stand_ins(index: int, config: InterfaceConfig) -> list[Address]:
    versions = {ip.version for ip in interfaces.ips_of(config.addresses)}
    return [Address.parse(side_links.pod_index(index), _STAND_INS[v]) for v in sorted(versions)]


def _wanted_routes(sandbox: Sandbox, index: int, config: InterfaceConfig) -> list[KernelRoute]:
    side = side_links.pod_index(index)
    # A leased address may have expired, and a route cannot name a source that is not there.
    present = {address.ip for address in addresses.listed(sandbox, index)}
    sources = {ip.version: ip for ip in interfaces.ips_of(config.addresses) if ip in present}
    # A pool's route wins a tie. With both in place, IPv6 would share the traffic between them.
    of_pools = {values.parse_network(route.dst) for route in config.routes}
    outbound = [
        KernelRoute(side, to, GATEWAYS[to.version], sources[to.version])
        for to in destinations(config.host_cidrs, sandbox.host.addresses())
        if to.version in sources and to not in of_pools
    ]
    return outbound + [
        KernelRoute(side, routes.EVERYWHERE[version], GATEWAYS[version], table=REPLY_TABLE)
        for version in sources
    ]


def _stale_routes(
    index: int, config: InterfaceConfig, wanted: list[KernelRoute], present: list[KernelRoute]
) -> Iterator[KernelRoute]:
    """Also routes that override a wanted one, and those that lost their source with a lease."""
    side = side_links.pod_index(index)
    versions = {route.destination.version for route in wanted}
    taken = {route.destination for route in wanted if route.table == routes.MAIN}
    taken -= {Address.parse(index, text).subnet for text in config.addresses}
    for route in (each for each in present if each not in wanted):
        to = route.destination
        if route.table == REPLY_TABLE:
            is_stale = to.version in versions
        else:
            # A route over a link that the pod made, such as a VPN's, is the pod's own business.
            is_rival = to in taken and (
                route.index in (index, side) or route.kind != routes.UNICAST
            )
            is_stale = route.table == routes.MAIN and (
                (route.index == side and route.gateway in GATEWAYS.values())
                or (is_rival and routes.ranked(present, to)[0] is route)
            )
        if is_stale:
            yield route


def _wanted_rules(config: InterfaceConfig) -> list[MarkRule]:
    versions = {ip.version for ip in interfaces.ips_of(config.addresses)}
    return [_REPLY_RULES[version] for version in sorted(versions)]
