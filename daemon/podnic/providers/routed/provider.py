"""Gives each pod a veth to its node, which forwards for it and announces its addresses."""

from collections.abc import Sequence

from podnic.model.addressing import blocks
from podnic.model.attachment import Attachment
from podnic.model.base import Metadata, now
from podnic.model.errors import InvalidRequest
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Exporting, Reach
from podnic.model.objects.pool import IPPool
from podnic.model.objects.route_counter import RouteCounter, counter_name
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC, Export, InterfaceConfig
from podnic.model.values import IP, Network
from podnic.net import interfaces, ping, side_links
from podnic.net.netlink import links, routes
from podnic.net.netlink.conntrack import Conntrack
from podnic.net.netns.sandbox import Host, Link, Sandbox
from podnic.net.probe import Answer
from podnic.providers.protocol import Provider
from podnic.providers.routed.routing import PROTOCOL, Routing
from podnic.providers.routed.speaker import has_bgp_session
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import Store, despite_conflicts

_NODE_MAC = "ee:ee:ee:ee:ee:ee"
_USUAL_MTU = 1500


class RoutedProvider(Provider):
    def __init__(self, host: Host, store: Store, node: str) -> None:
        self._host, self._store, self._node = host, store, node
        self._routing, self._conntrack = Routing(host), Conntrack(host)

    def survey(self, vxnet: VxNet) -> Reach:
        table = self._table_of(vxnet)
        report = Exporting(
            table=table,
            has_speaker=has_bgp_session(self._host),
            blocks=tuple(sorted(map(str, self._routing.blocks.get(table, ())))),
            missing=self._routing.missing(),
        )
        return Reach(name=vxnet.name, exporting=report)

    def describe(self, vxnet: VxNet, reach: Reach) -> str:
        return f"the node has a BGP session to export table {_table(vxnet)} by"

    def follow(self, networks: Sequence[tuple[VxNet, IPPool]]) -> None:
        own: dict[int, set[Network]] = {_table(vxnet): set() for vxnet, _ in networks}
        for vxnet, pool in networks:
            own[_table(vxnet)].update(blocks.prefixes_of(pool, self._node))
        for ip in self._routing.uncovered_by(own):
            self._count(ip, is_away=True)
        self._routing.set_blocks(own)

    def close(self) -> None:
        self._host.background.drain()

    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> NIC:
        if device_id:
            raise InvalidRequest(
                f"deviceID {device_id} names a device, but VxNet {vxnet.name} is routed",
                fix="use a pool on a VxNet with spec.device",
            )
        has_ipv6 = any(ip.version == 6 for ip in claim.ips)
        # Turning this on would cost the node the routes that it learns from its routers.
        if has_ipv6 and self._host.read_sysctl("ipv6/conf/all/forwarding") == "0":
            raise InvalidRequest(
                "this node does not forward IPv6", fix="set net.ipv6.conf.all.forwarding=1"
            )
        return NIC(provider="routed", index=index, table=self._table_of(vxnet))

    def await_arrival(self, nic: NIC, claim: NICClaim, deadline: Deadline) -> NIC:
        """Counted under the hold, so that the metrics fall in the order of the holds."""
        return nic.replace(exports=tuple(self._rank(nic, claim, ip) for ip in claim.ips))

    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        host, mtu = self._host, config.mtu or self._uplink_mtu(config)
        peer = Link(nic.index, config.name, config.mac, mtu, up=False)
        name = side_links.forwarded_name(nic.index)
        host.netlink.change(
            links.create_veth(sandbox, name=name, mac=_NODE_MAC, mtu=mtu, peer=peer)
        )

    def probe(self, record: Attachment, sandbox: Sandbox) -> list[Answer]:
        """No ARP crosses a router, so the node pings the addresses before it has routes to them."""
        answer = ping.first_answer(self._host, record.claim.ips)
        return [answer] if answer else []

    def configure(self, record: Attachment, sandbox: Sandbox, lifetime: int | None) -> Link:
        assert record.nic
        self._routing.connect(record.nic, lifetime)
        link = interfaces.configure(sandbox, *record.own_link, lifetime)
        self._routing.announce(record.nic)
        return link

    def keep(self, nic: NIC) -> None:
        self._routing.keep(nic)

    def recover(self, nic: NIC, claim: NICClaim, sandbox: Sandbox, link: Link) -> NIC:
        """An expired lease may have taken the routes that show the metrics."""
        if not nic.exports:
            found = self._routing.found(nic)
            is_whole = len(found) == len(claim.ips)
            nic = (
                nic.replace(exports=found)
                if is_whole
                else self.await_arrival(nic, claim, Deadline(0))
            )
        self.keep(nic)
        return nic

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        assert record.nic
        return [*super().verify(record, sandbox), *self._routing.faults(record.nic)]

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        """Only a renewal may revive a leased pod."""
        assert record.nic
        routing, nic = self._routing, record.nic
        is_damaged = any(routing.faults(nic)) and sandbox.link_at(nic.index) is not None
        if is_damaged := is_damaged and (not record.lease_seconds or routing.is_connected(nic)):
            if not record.lease_seconds:
                routing.connect(nic, None)
            routing.announce(nic)
        return super().repair(record, sandbox) or is_damaged

    def extend(self, record: Attachment, lifetime: int) -> None:
        if record.nic and lifetime > 0 and self._routing.link_of(record.nic):
            self._routing.connect(record.nic, lifetime)
            self._routing.announce(record.nic)

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        assert record.nic
        self._routing.withdraw(record.nic)
        sandbox.delete_link(record.nic.index)

    def withdraw(self, nic: NIC) -> None:
        self._routing.withdraw(nic)
        if link := self._routing.link_of(nic):
            self._host.delete_link(link.index)

    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        """The address's next pod must not go on with this one's connections."""
        self.withdraw(nic)
        ips = interfaces.ips_of(each.address for each in nic.exports)
        self._conntrack.forget(ip for ip in ips if not self._routing.is_in_use(ip))

    def _table_of(self, vxnet: VxNet) -> int:
        table = _table(vxnet)
        for foreign in routes.in_table(self._host, table, unless_by=PROTOCOL):
            raise InvalidRequest(
                f"table {table} (spec.routed.table of VxNet {vxnet.name}) has a route to "
                f"{foreign.destination} that is not podnic's",
                fix="choose a table that nothing else uses",
            )
        return table

    def _rank(self, nic: NIC, claim: NICClaim, ip: IP) -> Export:
        counter = self._count(ip, is_away=not self._routing.covers(nic.table, ip))
        has_moved = any(each.node != self._node for each in claim.status.history[-1:])
        despite_block = has_moved or str(ip) in counter.spec.away
        return Export(address=str(ip), metric=counter.metric, despite_block=despite_block)

    def _count(self, ip: IP, *, is_away: bool) -> RouteCounter:
        def attempt() -> RouteCounter:
            stored = store.get(RouteCounter, counter_name(ip))
            counter = stored or RouteCounter(metadata=Metadata(name=counter_name(ip)))
            counter = counter.counted(ip, now(), is_away=is_away)
            return (store.update if stored else store.create)(counter, durable=False)

        store = self._store
        return despite_conflicts(attempt)

    def _uplink_mtu(self, config: InterfaceConfig) -> int:
        (ip, *_), host = interfaces.ips_of(config.addresses), self._host
        link = links.at(host, index) if (index := routes.link_towards(host, ip)) else None
        return link.mtu if link and link.index != links.LOOPBACK else _USUAL_MTU


def _table(vxnet: VxNet) -> int:
    assert vxnet.spec.routed
    return vxnet.spec.routed.table
