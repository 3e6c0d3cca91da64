"""A namespace between a pod and the wire, which has the NIC and every rule. See docs/policy.md.

The guard has the pod's addresses too, so that it answers for them on the wire. It routes what
comes for them on to the pod, over a veth.
"""

from collections.abc import Iterator
from functools import lru_cache
from ipaddress import ip_network
from pathlib import Path

from podnic.features import guest, side_routing
from podnic.features.protocol import Feature
from podnic.model.attachment import Attachment
from podnic.model.errors import TryAgain
from podnic.model.sandbox import InterfaceConfig
from podnic.net import interfaces, nftables
from podnic.net import nft_expressions as nft
from podnic.net.netlink import links, routes
from podnic.net.netlink.routes import KernelRoute, MarkRule
from podnic.net.netns import namespace, nsids, pinning
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Host, Sandbox
from podnic.net.nftables import Chain, Table
from podnic.net.side_links import GUARD_INDEX, GUARD_NAME

_FOR_POD = 1 << 26
_PRIORITY, _TABLE = 6, 7631
_ICMPV6, _DISCOVERY = 58, (135, 136)


class Guards:
    """Each is known by its NIC's index, so a hold in the store is enough to find it again."""

    def __init__(self, host: Host, directory: Path) -> None:
        self._host, self._directory = host, directory

    def open(self, index: int) -> Sandbox | None:
        """None only if there is none: the kernel drops a namespace's id when it dies."""
        return self._host.open_by_nsid(_nsid(index), str(self._path(index)))

    def exists(self, index: int) -> bool:
        return nsids.exists(self._host, _nsid(index))

    def create(self, index: int) -> Sandbox:
        with Namespace(namespace.create()) as new:
            nsids.give(self._host, new, _nsid(index))
            # A new namespace has the node's IPv4 settings.
            relaxed = {f"ipv4/conf/{each}/rp_filter": 0 for each in ("all", "default")}
            new.write_sysctls(relaxed | {"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
            new.netlink.change(links.change(links.LOOPBACK, up=True))
            pinning.pin(new.fd, self._path(index))
        return self._host.open_sandbox(str(self._path(index)))

    def discard(self, index: int) -> None:
        pinning.unpin(self._path(index))

    def indexes(self) -> set[int]:
        return {int(path.name, 16) for path in self._directory.glob("[0-9a-f]" * 8)}

    def _path(self, index: int) -> Path:
        return self._directory / f"{index:08x}"


class GuardFeature(Feature):
    """The way from the guard to the pod. It comes last, so the pod finds every rule in place."""

    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        if not record.is_guarded:
            return
        index, config = record.own_link
        versions = {ip.version for ip in record.claim.ips}
        nftables.ensure(sandbox, _table(index, config.addresses))
        if sandbox.link_at(GUARD_INDEX) is None:
            _connect(record, sandbox)
        sandbox.write_sysctls({f"ipv4/conf/{GUARD_NAME}/accept_local": 1})
        if record.for_guest:
            guest.serve(record, sandbox, record.mac or interfaces.require(sandbox, index).mac)
        to_pod = (
            KernelRoute(GUARD_INDEX, routes.EVERYWHERE[each], table=_TABLE) for each in versions
        )
        sandbox.netlink.change(
            *map(routes.add, to_pod),
            *routes.demote_local(versions),
            *(routes.add_rule(_rule(version)) for version in versions),
        )

    def stand_by(self, record: Attachment, sandbox: Sandbox) -> None:
        self.apply(record, sandbox)

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        return list(_faults(record, sandbox)) if record.is_guarded else []

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        if record.is_guarded and sandbox:
            sandbox.delete_link(GUARD_INDEX)
            if pod := record.sandbox and sandbox.host.find_sandbox(record.sandbox):
                with pod:
                    nftables.remove(pod, _pod_table(record.own_link[0], ()))


def _nsid(index: int) -> int:
    """Below those of sandboxes, and far above those that the kernel hands out."""
    return index // 2


def _rule(version: int) -> MarkRule:
    return MarkRule(version, _PRIORITY, _FOR_POD, _TABLE)


def _faults(record: Attachment, guard: Sandbox) -> Iterator[str]:
    index, config = record.own_link
    if (link := guard.link_at(GUARD_INDEX)) is None or not link.running:
        yield f"the pod's {config.name} is {'down' if link else 'missing'}"
    if not nftables.is_intact(guard, _table(index, config.addresses)):
        yield "the guard's nftables table inet podnic_guard is missing or changed"
    if not all(routes.has_rule(guard, _rule(ip.version)) for ip in record.claim.ips):
        yield "the guard has no routing rule that leads to the pod"
    if record.for_guest:
        yield from guest.faults(record, guard)


def _connect(record: Attachment, guard: Sandbox) -> None:
    """The pod's end looks like the NIC: it has its name, index, MAC, addresses and routes."""
    (index, config), host = record.own_link, guard.host
    nic = interfaces.require(guard, index)
    if (pod := host.find_sandbox(record.sandbox) if record.sandbox else None) is None:
        raise TryAgain("the pod's sandbox has died")
    with pod:
        if record.for_guest:
            guard.netlink.change(guest.create_veth(pod, nic))
        else:
            ends = {"name": config.name, "peer_name": GUARD_NAME, "mac": nic.mac}
            pod.netlink.change(
                links.create_arpless_veth(
                    guard, index=index, mtu=nic.mtu, peer_index=GUARD_INDEX, **ends
                )
            )
        quiet = {"accept_ra": 0, "addr_gen_mode": 1, "disable_ipv6": 0}
        guard.write_sysctls({f"ipv6/conf/{GUARD_NAME}/{key}": quiet[key] for key in quiet})
        # The guard's own ICMP errors come from the pod's address.
        local = {f"ipv4/conf/{config.name}/accept_local": 1, "ipv6/conf/lo/disable_ipv6": 0}
        if record.for_guest:  # Only the guest may announce itself.
            local |= {f"ipv4/conf/{each}/arp_notify": 0 for each in ("all", config.name)}
        pod.write_sysctls(local | {f"ipv6/conf/{config.name}/{key}": quiet[key] for key in quiet})
        guard.netlink.change(links.change(GUARD_INDEX, up=True))
        pod.netlink.change(links.change(index, up=True))
        interfaces.await_carrier(pod, index)
        if not record.for_guest:  # With br_netfilter, it would drop what the pod bridges.
            nftables.install(pod, _pod_table(index, config.addresses))
        interfaces.assign(pod, index, config, None)
        pod.netlink.change(*map(routes.add, _routes_by_node(host, index, config)))
        if record.for_guest and config.via_node:  # DHCP cannot tell a guest of `onlink`.
            gateways = (KernelRoute(index, ip_network(each)) for each in config.gateways)
            pod.netlink.change(*map(routes.add, gateways))


def _routes_by_node(host: Host, index: int, config: InterfaceConfig) -> list[KernelRoute]:
    """A pool need not have a default route."""
    ips = interfaces.ips_of(config.addresses)
    wanted = side_routing.destinations(config.host_cidrs, host.addresses())
    versions = {ip.version for ip in ips} if config.host_cidrs else set()
    return [KernelRoute(index, to) for to in wanted if to.version in versions]


def _pod_table(index: int, addresses: tuple[str, ...]) -> Table:
    """Linux would take packets for these addresses from the pod's other links, past the guard."""
    rules = (
        *(nft.arrives_at(each) + nft.accept() for each in (index, links.LOOPBACK)),
        *(nft.has_address("destination", ip) + nft.drop() for ip in interfaces.ips_of(addresses)),
    )
    chain = Chain("inbound", "filter", nftables.PREROUTING, -300, rules)
    return Table(nftables.INET, f"podnic_guarded_{index:08x}", (chain,))


@lru_cache(maxsize=256)
def _table(index: int, addresses: tuple[str, ...]) -> Table:
    ips, from_pod = interfaces.ips_of(addresses), nft.arrives_at(GUARD_INDEX)
    sources = [from_pod + nft.has_address("source", ip) + nft.accept() for ip in ips]
    for_pod = [nft.has_address("destination", ip) + nft.mark_packet(_FOR_POD) for ip in ips]
    discovery = nft.is_protocol(_ICMPV6) + nft.is_between(nft.ICMP_TYPE, *_DISCOVERY) + nft.accept()
    by_node = nft.is_reply() + nft.connection_is_marked(side_routing.BY_NODE)
    steer = (
        from_pod + by_node + nft.mark_packet(side_routing.BY_NODE),
        from_pod + nft.accept(),
        discovery,
        *for_pod,
    )
    transit = (
        from_pod + nft.accept(),
        nft.leaves_at(GUARD_INDEX) + nft.accept(),
        nft.began_in_zone(1) + nft.accept(),
        nft.drop(),
    )
    chains = (
        Chain("sources", "filter", nftables.PREROUTING, -310, (*sources, from_pod + nft.drop())),
        Chain("steer", "filter", nftables.PREROUTING, -80, steer),
        Chain("errors", "route", nftables.OUTPUT, -140, tuple(for_pod)),
        Chain("transit", "filter", nftables.FORWARD, 0, transit),
        # The guard has no sockets, and would refuse what is meant for a pod that is out of reach.
        Chain("own", "filter", nftables.INPUT, 0, (from_pod + nft.drop(),)),
    )
    return Table(nftables.INET, "podnic_guard", chains)
