"""The pod's half of the service path: which packets leave by the side link."""

from collections.abc import Iterator

from podnic.model import values
from podnic.model.interface import InterfaceConfig
from podnic.model.values import IP, Network
from podnic.net import addresses, interfaces, nftables, routes, side_links
from podnic.net import nft_expressions as nft
from podnic.net.nftables import Chain, Table
from podnic.net.routes import KernelRoute, MarkRule
from podnic.net.sandbox import Sandbox

# The side link resolves no neighbours, so nothing has to own these.
_GATEWAYS = {4: values.parse_ip("169.254.1.1"), 6: values.parse_ip("fe80::1")}
_MARK = 1 << 24
_REPLY_TABLE = 7630
_REPLY_RULES = {version: MarkRule(version, 7630, _MARK, _REPLY_TABLE) for version in (4, 6)}

# Replies follow the connection back, whoever the client is: NodePorts keep its address.
# Socket marks would spare the NIC's traffic the tracking, but clash with a pod's own marks.
_MARK_INBOUND = (
    nft.arrives_by(side_links.POD_NAME) + nft.opens_connection() + nft.mark_connection(_MARK)
)
_MARK_REPLIES = nft.connection_is_marked(_MARK) + nft.mark_packet(_MARK)
_TABLE = Table(
    nftables.INET,
    "podnic",
    (
        Chain("inbound", "filter", nftables.PREROUTING, -150, (_MARK_INBOUND,)),
        Chain("replies", "route", nftables.OUTPUT, -150, (_MARK_REPLIES,)),
    ),
)


def install(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    """Needs the side link up, and the pod's addresses in place. Idempotent."""
    _add_routes(sandbox, index, config)
    if not nftables.create(sandbox, _TABLE):
        _restore_table(sandbox)


def refresh(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    """`install`, after dropping routes to addresses that the node no longer has."""
    sandbox.netlink.change(*map(routes.delete, _stale_routes(sandbox, index, config)))
    _add_routes(sandbox, index, config)
    _restore_table(sandbox)


def remove(sandbox: Sandbox) -> None:
    """The routes go with the link."""
    sandbox.netlink.change(*map(routes.delete_rule, _REPLY_RULES.values()))
    nftables.remove(sandbox, _TABLE)


def faults(sandbox: Sandbox, index: int, config: InterfaceConfig) -> Iterator[str]:
    present = routes.through(sandbox, side_links.pod_index(index))
    for route in _wanted_routes(sandbox, index, config):
        if route not in present:
            yield f"the pod has no route to {route.destination} through the node"
    for route in _stale_routes(sandbox, index, config):
        yield f"the pod has a stale route to {route.destination} through the node"
    for rule in _wanted_rules(config):
        if not routes.has_rule(sandbox, rule):
            yield f"the pod has no IPv{rule.version} routing rule for replies through the node"
    if not nftables.is_intact(sandbox, _TABLE):
        yield f"the pod's nftables table inet {_TABLE.name} is missing or changed"


def destinations(host_cidrs: tuple[str, ...], node_ips: list[IP]) -> list[Network]:
    """The node answers through the side link, so a strict node expects questions there too."""
    ranges = list(dict.fromkeys(map(values.parse_network, host_cidrs)))
    uncovered = (ip for ip in node_ips if not any(ip in each for each in ranges))
    return ranges + [routes.to_host(ip) for ip in uncovered]


def _add_routes(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    sandbox.netlink.change(
        *map(routes.add, _wanted_routes(sandbox, index, config)),
        *map(routes.add_rule, _wanted_rules(config)),
    )


def _restore_table(sandbox: Sandbox) -> None:
    if not nftables.is_intact(sandbox, _TABLE):
        nftables.install(sandbox, _TABLE)


def _wanted_routes(sandbox: Sandbox, index: int, config: InterfaceConfig) -> list[KernelRoute]:
    side = side_links.pod_index(index)
    # A leased address may have expired, and a route cannot name a source that is not there.
    present = {address.ip for address in addresses.listed(sandbox, index)}
    sources = {ip.version: ip for ip in interfaces.ips_of(config.addresses) if ip in present}
    outbound = [
        KernelRoute(side, to, _GATEWAYS[to.version], sources[to.version])
        for to in destinations(config.host_cidrs, sandbox.host.addresses())
        if to.version in sources
    ]
    return outbound + [
        KernelRoute(side, routes.EVERYWHERE[version], _GATEWAYS[version], table=_REPLY_TABLE)
        for version in sources
    ]


def _stale_routes(sandbox: Sandbox, index: int, config: InterfaceConfig) -> list[KernelRoute]:
    """Also IPv6 routes that lost their source when a leased address expired."""
    wanted = _wanted_routes(sandbox, index, config)
    return [
        route
        for route in routes.through(sandbox, side_links.pod_index(index))
        if route.table == routes.MAIN
        and route.gateway in _GATEWAYS.values()
        and route not in wanted
    ]


def _wanted_rules(config: InterfaceConfig) -> list[MarkRule]:
    versions = {ip.version for ip in interfaces.ips_of(config.addresses)}
    return [_REPLY_RULES[version] for version in sorted(versions)]
