"""A container's `hostPort`: the node passes it on over the side link, with the client's address."""

import ipaddress
from collections.abc import Iterator
from functools import lru_cache

from podnic.features.protocol import Feature
from podnic.model import values
from podnic.model.attachment import Attachment
from podnic.model.sandbox import HostPort
from podnic.model.values import IP, PROTOCOLS
from podnic.net import interfaces, nftables
from podnic.net import nft_expressions as nft
from podnic.net.netlink.conntrack import Conntrack
from podnic.net.netns.sandbox import Host, Sandbox
from podnic.net.nftables import Chain, Table, subchain

_LOOPBACK = {4: ipaddress.ip_network("127.0.0.0/8"), 6: ipaddress.ip_network("::1/128")}


class HostPortsFeature(Feature):
    def __init__(self, host: Host) -> None:
        self._host = host

    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        index, config = record.own_link
        if config.host_ports:
            nftables.install(self._host, _table(index, config.addresses, config.host_ports))
            # A client that asked before the pod was there would go on being refused.
            if udp := {each.host_port for each in config.host_ports if each.protocol == "UDP"}:
                Conntrack(self._host).forget_udp_ports(udp)

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        index, config = record.own_link
        if not config.host_ports:
            return []
        table = _table(index, config.addresses, config.host_ports)
        fault = f"the node's nftables table inet {table.name}, for hostPort, is missing or changed"
        return [] if nftables.is_intact(self._host, table) else [fault]

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        self.remove(record, sandbox)  # Or the port would lead to the address's next owner.

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        index, config = record.own_link
        if config.host_ports or record.rebuilt:
            nftables.remove(self._host, _table(index, (), ()))


@lru_cache(maxsize=256)
def _table(index: int, addresses: tuple[str, ...], ports: tuple[HostPort, ...]) -> Table:
    ips = interfaces.ips_of(addresses)
    to_node = nft.destination_is(nft.LOCAL) + nft.jump("ports")
    # A packet from a loopback address cannot leave the node.
    spared = [
        nft.is_version(version)
        + nft.is_between(nft.address(version, "destination"), int(to[0]), int(to[-1]))
        + nft.accept()
        for version, to in _LOOPBACK.items()
    ]
    hairpins = [
        nft.has_address("source", ip) + nft.has_address("destination", ip) + nft.masquerade()
        for ip in ips
    ]
    chains = (
        Chain("arriving", "nat", nftables.PREROUTING, -100, (to_node,)),
        Chain("own", "nat", nftables.OUTPUT, -100, (*spared, to_node)),
        Chain("hairpins", "nat", nftables.POSTROUTING, 100, tuple(hairpins)),
        subchain("ports", *(rule for port in ports for rule in _rules(port, ips))),
    )
    return Table(nftables.INET, f"podnic_ports_{index:08x}", chains)


def _rules(port: HostPort, ips: list[IP]) -> Iterator[bytes]:
    wanted = nft.is_protocol(PROTOCOLS[port.protocol])
    wanted += nft.is_between(nft.PORT, port.host_port, port.host_port)
    only = ipaddress.ip_address(port.host_ip) if port.host_ip else None
    for ip in (each for each in ips if only is None or only.version == each.version):
        is_any = only is None or only.is_unspecified
        at = (
            nft.is_version(ip.version)
            if is_any
            else nft.has_address("destination", values.parse_ip(port.host_ip))
        )
        yield at + wanted + nft.redirect_to(ip, port.container_port)
