"""A side veth between pod and node, for Services and probes. See docs/service-path.md."""

import logging
import threading
from collections.abc import Container, Iterable, Iterator

from podnic.features import side_routing
from podnic.features.protocol import Feature
from podnic.model.attachment import Attachment
from podnic.model.errors import InvalidRequest
from podnic.model.sandbox import InterfaceConfig
from podnic.model.values import IP
from podnic.net import interfaces, nftables, nic_sysctls, side_links
from podnic.net import nft_expressions as nft
from podnic.net.netlink import links, neighbours, routes
from podnic.net.netlink.conntrack import Conntrack
from podnic.net.netlink.routes import KernelRoute
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Host, Link, Sandbox
from podnic.net.nftables import Chain, Table

log = logging.getLogger(__name__)

TURNED = 1 << 25
"""Marks a Service connection that the node sends back to the pod, to leave by its NIC."""
_MAC = "ee:ee:ee:ee:ee:ee"
_FORGET_SECONDS = 60
_FROM_POD = nft.arrives_by(side_links.NODE_PREFIX)
# The node routes only the pod's own addresses to its side link, so one rule serves every pod.
_IS_FOREIGN = _FROM_POD + nft.source_is_routed_elsewhere()
_DROP_FORGED = _IS_FOREIGN + nft.destination_is_routed_elsewhere() + nft.drop()
# What is left is addressed to the pod itself, as a backend's reply is under `service_source`.
_IS_TURNED_REPLY = nft.connection_is_marked(TURNED) + nft.is_reply()
# That lookup lets the unspecified source pass to these, as DHCP needs. Nothing here does.
_DROP_BROADCAST = _FROM_POD + nft.destination_is(nft.BROADCAST) + nft.drop()
_DROP_MULTICAST = _FROM_POD + nft.destination_is(nft.MULTICAST) + nft.drop()
# Without this, replies would go straight to the pod's NIC, past the node's NAT and conntrack.
_MASQUERADE = _FROM_POD + nft.does_not_leave_by(side_links.NODE_PREFIX) + nft.masquerade()
_TABLE = Table(
    nftables.INET,
    "podnic",
    (
        Chain(
            "sources",
            "filter",
            nftables.PREROUTING,
            -310,
            (_DROP_FORGED, _DROP_BROADCAST, _DROP_MULTICAST),
        ),
        Chain(
            "replies",
            "filter",
            nftables.PREROUTING,
            -150,
            (_IS_TURNED_REPLY + nft.accept(), _IS_FOREIGN + nft.drop()),
        ),
        # After kube-proxy, which has a mark to clear.
        Chain("forwarded", "nat", nftables.POSTROUTING, 101, (_MASQUERADE,)),
    ),
)


class ServicePathFeature(Feature):
    def __init__(self, path: "ServicePath") -> None:
        self._path = path

    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        if record.has_service_path:
            self._path.attach(sandbox, *record.own_link)

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        if not record.has_service_path:
            return []
        index, config = record.own_link
        faults = self._path.verify(sandbox, index, config)
        has_ipv6 = any(":" in cidr for cidr in config.host_cidrs)
        if has_ipv6 and sandbox.host.read_sysctl("ipv6/conf/all/forwarding") == "0":
            faults.append("the node's sysctl net.ipv6.conf.all.forwarding is not 1")
        return faults

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        return record.has_service_path and self._path.repair(sandbox, *record.own_link)

    def adapt(self, record: Attachment, sandbox: Sandbox) -> None:
        if record.has_service_path and side_links.pod_end(sandbox, record.own_link[0]):
            side_routing.overtake_source_rules(sandbox, *record.own_link)

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        index = record.own_link[0]
        if record.may_have_side_link and side_links.pod_end(sandbox, index):
            sandbox.delete_link(side_links.pod_index(index))

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        if record.nic and (record.has_service_path or record.rebuilt):
            self._path.detach(sandbox, record.nic.index, record.claim.status.addresses)


class ServicePath:
    """Safe to call from any thread, for different pods."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._conntrack = Conntrack(host)
        self._table_lock = threading.Lock()
        self._users: set[int] = set()
        """Pods that need the node's table. Those from before a restart may be missing."""

    def attach(self, sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
        """Call after `interfaces.configure`. After a failure, `detach` undoes what was done."""
        ips = interfaces.ips_of(config.addresses)
        forgetting = self._host.background.run(lambda: self._conntrack.forget(ips))
        try:
            self._connect(sandbox, index, config)
            side_routing.install(sandbox, index, config)
        finally:
            forgetting.result(_FORGET_SECONDS)

    def detach(self, sandbox: Sandbox | None, index: int, addresses: Iterable[str | IP]) -> None:
        """Idempotent. Routes go with the link, so a successor's are never touched."""
        if link := self._node_end(index):
            if sandbox:
                side_routing.remove(sandbox)
            self._host.delete_link(link.index)
        elif sandbox and not sandbox.link_named(side_links.POD_NAME):
            side_routing.remove(sandbox)
        unused = (ip for ip in interfaces.ips_of(addresses) if not self._has_successor(ip))
        self._conntrack.forget(unused)
        self._release_table(index)

    def repair(self, sandbox: Sandbox, index: int, config: InterfaceConfig) -> bool:
        """Put back what other software removed or changed. True if anything was wrong."""
        if not self.verify(sandbox, index, config):
            return False
        for namespace, link, name in self._ends(sandbox, index):
            _reset(namespace, link, name, interfaces.require(sandbox, index).mtu)
        if node_end := self._node_end(index):
            # The kernel replaces a rival only with a route that it does not have yet.
            own = _routes_to_pod(node_end, config)
            lost = (r for r in own if routes.link_towards(self._host, r.destination[0]) != r.index)
            self._host.netlink.change(*map(routes.delete, lost))
        self._connect(sandbox, index, config)
        side_routing.refresh(sandbox, index, config)
        return True

    def verify(self, sandbox: Sandbox, index: int, config: InterfaceConfig) -> list[str]:
        link = self._node_end(index)
        if link is None or not link.running:
            state = "down" if link else "missing"
            return [f"the service path's link {side_links.node_name(index)} is {state}"]
        return [
            *self._link_faults(sandbox, index),
            *self._sysctl_faults(sandbox, index, link, config),
            *self._node_faults(link, config),
            *side_routing.faults(sandbox, index, config),
        ]

    def _ends(self, sandbox: Sandbox, index: int) -> list[tuple[Namespace, Link, str]]:
        """Each end of the veth that exists, with the name that it should have."""
        side = sandbox.link_at(side_links.pod_index(index))
        node = self._node_end(index)
        if not (side and node):
            return []
        return [(sandbox, side, side_links.POD_NAME), (self._host, node, node.name)]

    def _link_faults(self, sandbox: Sandbox, index: int) -> Iterator[str]:
        ends = self._ends(sandbox, index)
        if len({link.mtu for _, link, _ in ends}) > 1:
            yield "the two ends of the service path's link have different MTUs"
        for namespace, link, name in ends:
            faults = {
                f"was renamed to {link.name}": link.name != name,
                f"has MAC {link.mac}, not {_MAC}": link.mac != _MAC,
                "has ARP turned on": link.arp,
                "is a port of another link": link.master,
                "has a wrong static neighbour entry": _wrong_neighbours(namespace, link),
            }
            yield from (
                f"the service path's link {name} {x}" for x, found in faults.items() if found
            )

    def _sysctl_faults(
        self, sandbox: Sandbox, index: int, link: Link, config: InterfaceConfig
    ) -> Iterator[str]:
        side = sandbox.link_at(side_links.pod_index(index))
        if side and any(ip.version == 4 for ip in interfaces.ips_of(config.addresses)):
            for whose, namespace, wanted in (
                ("pod's", sandbox, _unfiltered(side.name)),
                ("node's", self._host, {"ipv4/ip_forward": 1, **_forwarding(link.name)}),
            ):
                for path, value in namespace.read_sysctls(wanted).items():
                    if value != wanted[path]:
                        yield f"the {whose} {nic_sysctls.describe(path, wanted[path])}"

    def _node_faults(self, link: Link, config: InterfaceConfig) -> Iterator[str]:
        present = routes.through(self._host, link.index)
        for route in _routes_to_pod(link, config):
            if route not in present:
                yield f"the node has no route to {route} over {link.name}"
            elif routes.link_towards(self._host, route.destination[0]) != link.index:
                yield f"another route or rule on the node overrides its route to {route}"
        if not nftables.is_intact(self._host, _TABLE):
            yield f"the node's nftables table inet {_TABLE.name} is missing or changed"

    def _connect(self, sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
        versions = {ip.version for ip in interfaces.ips_of(config.addresses)}
        self._claim_table(index)
        self._enable_forwarding(versions)
        link = self._node_end(index) or self._create(sandbox, index)
        side = interfaces.require(sandbox, side_links.pod_index(index))
        sandbox.write_sysctls(_unfiltered(side.name) | _quiet_ipv6(side.name, 6 in versions))
        forwarding = _forwarding(link.name) if 4 in versions else {}
        self._host.write_sysctls(forwarding | _quiet_ipv6(link.name, 6 in versions))
        sandbox.netlink.change(links.change(side.index, up=True))
        to_pod = (routes.add(route, replace=True) for route in _routes_to_pod(link, config))
        self._host.netlink.change(links.change(link.index, up=True), *to_pod)
        interfaces.await_carrier(sandbox, side.index)

    def _create(self, sandbox: Sandbox, index: int) -> Link:
        if sandbox.link_named(side_links.POD_NAME):
            raise InvalidRequest(
                f"the service path needs the name {side_links.POD_NAME}, which the pod already "
                "uses",
                fix="set serviceCIDRs and hostCIDRs for one interface only",
            )
        request = links.create_arpless_veth(
            self._host,
            index=side_links.pod_index(index),
            name=side_links.POD_NAME,
            peer_name=side_links.node_name(index),
            mac=_MAC,
            mtu=interfaces.require(sandbox, index).mtu,
        )
        sandbox.netlink.change(request)
        return interfaces.require(
            self._host, interfaces.require(sandbox, side_links.pod_index(index)).lower
        )

    def _node_end(self, index: int) -> Link | None:
        return links.named(self._host, side_links.node_name(index))

    def _has_successor(self, ip: IP) -> bool:
        index = routes.link_towards(self._host, ip)
        link = links.at(self._host, index) if index else None
        return link is not None and side_links.is_node_name(link.name)

    def _enable_forwarding(self, versions: Container[int]) -> None:
        if 4 in versions and self._host.read_sysctl("ipv4/ip_forward") == "0":
            self._host.write_sysctls({"ipv4/ip_forward": 1})
        # Turning this one on would cost the node the routes that it learns from its routers.
        if 6 in versions and self._host.read_sysctl("ipv6/conf/all/forwarding") == "0":
            log.warning("IPv6 Services need net.ipv6.conf.all.forwarding=1 on this node")

    def _claim_table(self, index: int) -> None:
        with self._table_lock:
            self._users.add(index)
            nftables.ensure(self._host, _TABLE)

    def _release_table(self, index: int) -> None:
        with self._table_lock:
            self._users.discard(index)
            if self._users or not nftables.exists(self._host, _TABLE):
                return
            if not any(side_links.is_node_name(link.name) for link in links.listed(self._host)):
                nftables.remove(self._host, _TABLE)


def _routes_to_pod(link: Link, config: InterfaceConfig) -> list[KernelRoute]:
    ips = interfaces.ips_of(config.addresses)
    return [KernelRoute(link.index, routes.to_host(ip)) for ip in ips]


def _reset(namespace: Namespace, link: Link, name: str, mtu: int) -> None:
    """In place, because a lease's guard is tied to the link."""
    if link.name != name:
        namespace.netlink.change(
            links.change(link.index, up=False), links.change(link.index, name=name)
        )
    if (link.mac, link.mtu, link.arp, link.master) != (_MAC, mtu, False, 0):
        namespace.netlink.change(links.reset_arpless(link.index, mac=_MAC, mtu=mtu))
    for neighbour in _wrong_neighbours(namespace, link):
        neighbours.delete(namespace, neighbour)


def _wrong_neighbours(namespace: Namespace, link: Link) -> list[neighbours.Neighbour]:
    return [each for each in neighbours.pinned(namespace, link.index) if each.mac != _MAC]


def _unfiltered(name: str) -> dict[str, int]:
    """Packets from any source arrive by the side link, which has no address to route back by."""
    return {f"ipv4/conf/{each}/rp_filter": 0 for each in ("all", name)}


def _forwarding(name: str) -> dict[str, int]:
    """A new link takes this from `default`, which may differ from `ip_forward`."""
    return {f"ipv4/conf/{name}/forwarding": 1}


def _quiet_ipv6(name: str, enabled: bool) -> dict[str, int]:
    """No link-local address and no autoconfiguration, or no IPv6 at all."""
    if not enabled:
        return {f"ipv6/conf/{name}/disable_ipv6": 1}
    settings = {"addr_gen_mode": 1, "accept_ra": 0, "disable_ipv6": 0}
    return {f"ipv6/conf/{name}/{key}": value for key, value in settings.items()}
