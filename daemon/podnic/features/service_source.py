"""Services that keep the client's address. See docs/service-path.md.

kube-proxy picks the backend as ever. The node then sends the packet back down the side link, and
the pod forwards it from its own NIC. Replies take the same way back.
"""

import threading
from collections.abc import Iterator
from functools import lru_cache

from podnic.features import side_routing
from podnic.features.protocol import Feature
from podnic.features.service_path import TURNED
from podnic.model import values
from podnic.model.attachment import Attachment
from podnic.model.sandbox import InterfaceConfig
from podnic.model.values import IP
from podnic.net import interfaces, nftables, nic_sysctls, side_links
from podnic.net import nft_expressions as nft
from podnic.net.netlink import links, routes
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.routes import KernelRoute, MarkRule
from podnic.net.netns.sandbox import Host, Link, Sandbox
from podnic.net.nftables import Chain, Table

_NAME = "podnic_source"
_ZONE, _SHOWN = 1, 1 << 26
_POD_PRIORITY, _NODE_PRIORITY = 5, 7631
_FROM_POD, _TO_POD = nft.arrives_by(side_links.NODE_PREFIX), nft.leaves_by(side_links.NODE_PREFIX)
_TURN = (
    _FROM_POD + nft.connection_is_marked(TURNED) + nft.mark_packet(TURNED),
    # A backend on this node has a side link of its own, and needs no way round.
    _FROM_POD
    + nft.opens_connection()
    + nft.was_redirected()
    + nft.destination_is_not_behind(side_links.NODE_PREFIX)
    + nft.destination_is_not_behind(side_links.FORWARDED_PREFIX)
    + nft.mark_packet(TURNED),
    # A pod answers by its side link, so it can see every client but itself. One that it took for
    # its own node would get past policy.
    nft.opens_connection()
    + nft.destination_is_behind(side_links.NODE_PREFIX)
    + nft.destination_is_routed_elsewhere()
    + nft.mark_packet(_SHOWN),
)
_KEEP = (
    _TO_POD + nft.packet_is_marked(TURNED) + nft.mark_connection(TURNED),
    _TO_POD + nft.packet_is_marked(_SHOWN),
)
_NODE_TABLE = Table(
    nftables.INET,
    _NAME,
    (
        Chain("turn", "filter", nftables.PREROUTING, -90, _TURN),
        # Before kube-proxy, which masquerades whatever is not from its clusterCIDR.
        Chain(
            "keep",
            "nat",
            nftables.POSTROUTING,
            90,
            tuple(
                each + nft.keep_address(version, "source") for each in _KEEP for version in (4, 6)
            ),
        ),
    ),
)


class ServiceSourceFeature(Feature):
    """Once a pod has it, it keeps it: its open connections depend on that."""

    def __init__(self, host: Host, default: str = "node", *, is_forced: bool = False) -> None:
        self._host, self._default, self._is_forced = host, default, is_forced
        self._table_lock = threading.Lock()

    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        if not self._is_wanted(record):
            return
        index, config = record.own_link
        if (side := links.named(self._host, side_links.node_name(index))) is None:
            return  # The service path says so, and puts it back.
        table, versions = _pod_table(index, config.addresses), _versions(config)
        if not nftables.create(sandbox, table):
            nftables.ensure(sandbox, table)
        sandbox.write_sysctls(_pod_sysctls(sandbox, index, versions))
        sandbox.netlink.change(
            *routes.demote_local(versions), *map(routes.add_rule, _pod_rules(versions))
        )
        with self._table_lock:
            nftables.ensure(self._host, _NODE_TABLE)
        self._host.write_sysctls(_node_sysctls(side, versions))
        self._host.netlink.change(
            *(routes.add(route, replace=True) for route in _node_routes(side, index, config)),
            *map(routes.add_rule, _node_rules(index, versions)),
        )

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        if not self._is_wanted(record):
            return []
        index, config = record.own_link
        side = links.named(self._host, side_links.node_name(index))
        is_plugged = side and sandbox.link_at(index) and side_links.pod_end(sandbox, index)
        return list(self._faults(sandbox, side, index, config)) if side and is_plugged else []

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        if not record.may_have_side_link:
            return
        index, host = record.own_link[0], self._host
        if not (self._is_wanted(record) or nftables.exists(host, _NODE_TABLE)):
            return
        host.netlink.change(
            *map(routes.delete_rule, _node_rules(index, {4, 6})),
            *map(routes.delete, routes.in_table(host, index)),
        )
        if sandbox:
            sandbox.netlink.change(*map(routes.delete_rule, _pod_rules({4, 6})))
            nftables.remove(sandbox, Table(nftables.INET, _NAME))
        with self._table_lock:
            others = (link for link in links.listed(host) if side_links.is_node_name(link.name))
            if all(link.name == side_links.node_name(index) for link in others):
                nftables.remove(host, _NODE_TABLE)

    def _is_wanted(self, record: Attachment) -> bool:
        source = record.own_link[1].service_source or self._default
        return record.has_service_path and (self._is_forced or source == "pod")

    def _faults(
        self, sandbox: Sandbox, side: Link, index: int, config: InterfaceConfig
    ) -> Iterator[str]:
        host, versions = self._host, _versions(config)
        in_pod = _pod_table(index, config.addresses), _pod_rules(versions)
        on_node = _NODE_TABLE, _node_rules(index, versions)
        for whose, namespace, (table, rules), sysctls in (
            ("pod", sandbox, in_pod, _pod_sysctls(sandbox, index, versions)),
            ("node", host, on_node, _node_sysctls(side, versions)),
        ):
            if not nftables.is_intact(namespace, table):
                yield f"the {whose}'s nftables table inet {_NAME} is missing or changed"
            if not all(routes.has_rule(namespace, rule) for rule in rules):
                yield f"the {whose} has no routing rule for Services that keep the pod's address"
            for path, value in namespace.read_sysctls(sysctls).items():
                if value != sysctls[path]:
                    yield f"the {whose}'s {nic_sysctls.describe(path, sysctls[path])}"
        present = {route.destination for route in routes.in_table(host, index)}
        if any(route.destination not in present for route in _node_routes(side, index, config)):
            yield f"the node's routing table {index} lacks routes back to the pod"


def _versions(config: InterfaceConfig) -> set[int]:
    return {ip.version for ip in interfaces.ips_of(config.addresses)}


@lru_cache(maxsize=256)
def _pod_table(index: int, addresses: tuple[str, ...]) -> Table:
    ips, side = interfaces.ips_of(addresses), side_links.pod_index(index)
    # In a zone of its own, a connection can share its ports with a direct one to the same backend.
    zone = [rule for ip in ips for rule in _zone_rules(side, ip)]
    in_zone = nft.began_in_zone(_ZONE)
    # Keeps a mesh's REDIRECT off these packets.
    shield = [in_zone + nft.keep_address(ip.version, "destination") for ip in ips]
    turned = nft.connection_is_marked(TURNED)
    steer = (
        turned + nft.arrives_at(index) + nft.mark_packet(TURNED),
        nft.arrives_at(side) + nft.opens_connection() + in_zone + nft.mark_connection(TURNED),
    )
    # Forwarding is on for these alone, and must not make the pod a router.
    transit = (
        turned + nft.accept(),
        nft.arrives_by(side_links.GUARD_NAME) + nft.accept(),
        nft.leaves_by(side_links.GUARD_NAME) + nft.accept(),
        nft.is_version(6) + nft.drop(),
        *(
            nft.arrives_at(one) + nft.leaves_at(other) + nft.drop()
            for one in (index, side)
            for other in (index, side)
        ),
    )
    chains = (
        Chain("zone", "filter", nftables.PREROUTING, -300, tuple(zone)),
        Chain("shield", "nat", nftables.PREROUTING, -110, tuple(shield)),
        Chain("steer", "filter", nftables.PREROUTING, -90, steer),
        Chain("transit", "filter", nftables.FORWARD, 0, transit),
    )
    return Table(nftables.INET, _NAME, chains)


def _zone_rules(side: int, ip: IP) -> tuple[bytes, bytes]:
    is_own = nft.arrives_at(side) + nft.has_address("source", ip)
    # Only a forger sends the pod a packet from itself.
    return is_own + nft.has_address("destination", ip) + nft.drop(), is_own + nft.begin_in_zone(
        _ZONE
    )


def _pod_rules(versions: set[int]) -> list[MarkRule]:
    """Ahead of `local`, since a reply is addressed to the pod itself."""
    table = side_routing.REPLY_TABLE
    return [MarkRule(version, _POD_PRIORITY, TURNED, table) for version in sorted(versions)]


def _pod_sysctls(sandbox: Sandbox, index: int, versions: set[int]) -> dict[str, int]:
    # Early demux would give a reply to a direct connection that has the same ports.
    wanted = {"ipv4/ip_early_demux": 0}
    if 4 in versions:
        nic, side = links.name_at(sandbox, index), side_links.POD_NAME
        wanted |= {f"ipv4/conf/{name}/forwarding": 1 for name in (nic, side)}
        wanted[f"ipv4/conf/{side}/accept_local"] = 1
    return wanted | ({"ipv6/conf/all/forwarding": 1} if 6 in versions else {})


def _node_rules(index: int, versions: set[int]) -> list[MarkRule]:
    """Each pod has a routing table, whose number is its link's index."""
    side = side_links.node_name(index)
    return [MarkRule(version, _NODE_PRIORITY, TURNED, index, side) for version in sorted(versions)]


def _node_sysctls(side: Link, versions: set[int]) -> dict[str, int]:
    """A reply comes up the side link with the backend's address."""
    return {f"ipv4/conf/{side.name}/src_valid_mark": 1} if 4 in versions else {}


def _node_routes(side: Link, index: int, config: InterfaceConfig) -> list[KernelRoute]:
    """To what the pod's NIC can reach. The node itself carries the rest, such as an overlay."""
    own = [Address.parse(index, text) for text in config.addresses]
    by_node = set(map(values.parse_network, config.host_cidrs))
    by_nic = {each.subnet for each in own} | {values.parse_network(r.dst) for r in config.routes}
    # Through a gateway, or the node would answer each packet with a redirect.
    return [
        KernelRoute(side.index, to, side_routing.GATEWAYS[to.version], table=index)
        for to in by_nic | {routes.to_host(each.ip) for each in own}
    ] + [KernelRoute(0, to, table=index, kind=routes.THROW) for to in by_node - by_nic]
