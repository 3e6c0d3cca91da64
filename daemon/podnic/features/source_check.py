"""A link sends only from its own MAC and addresses, whatever kind of socket the pod uses.

The rules read the frame as it goes on the wire, and accept only what they know. Offsets are in
bytes from its start.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import ClassVar

from podnic.features.protocol import Feature
from podnic.model.attachment import Attachment
from podnic.model.values import IP
from podnic.net import interfaces, nftables
from podnic.net import nft_expressions as nft
from podnic.net.netlink import links
from podnic.net.netns.sandbox import Sandbox
from podnic.net.nftables import Chain, Table, subchain

_SOURCE_MAC, _TYPE = 6, 12
_IPV4, _IPV6, ARP = b"\x08\x00", b"\x86\xdd", b"\x08\x06"
_IPV4_SOURCE = 26
_ARP_OVER_ETHERNET, _ARP_SENDER = ARP + b"\x00\x01" + _IPV4 + b"\x06\x04", 22
_LENGTH, _NEXT_HEADER, _HOP_LIMIT, _IPV6_SOURCE, _ICMP_TYPE, _TARGET = 18, 20, 21, 22, 54, 62
_ICMP = 58
_ASK_ROUTER, _ROUTER, _ASK_NEIGHBOUR, _NEIGHBOUR, _REDIRECT = range(133, 138)
_NOT_EXTENSIONS = (6, 17, 50, 89, 112, 132)
"""TCP, UDP, ESP, OSPF, VRRP and SCTP. Behind an extension header, discovery could hide."""


class SourceCheckFeature(Feature):
    GUARDS_LINK: ClassVar[bool] = True

    def apply(self, record: Attachment, sandbox: Sandbox) -> None:
        if table := _wanted(record, sandbox):
            name = table.chains[0].device
            # The link-local address must be the one that follows from the MAC.
            sandbox.write_sysctls({f"ipv6/conf/{name}/addr_gen_mode": 0})
            nftables.install(sandbox, table)

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        table = _wanted(record, sandbox)
        if table is None or nftables.is_intact(sandbox, table):
            return []
        return [f"the source check's nftables table netdev {table.name} is missing or changed"]

    def lift(self, record: Attachment, sandbox: Sandbox) -> None:
        self.remove(record, sandbox)

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        index, config = record.own_link
        if sandbox and (config.source_check or record.rebuilt):
            nftables.remove(sandbox, _empty(index))


def _wanted(record: Attachment, sandbox: Sandbox) -> Table | None:
    index, config = record.own_link
    link = sandbox.link_at(index) if config.source_check else None
    return _table(index, link.name, config.mac or link.mac, config.addresses) if link else None


def _empty(index: int) -> Table:
    return Table(nftables.NETDEV, f"podnic_check_{index:08x}")


@lru_cache(maxsize=256)
def _table(index: int, name: str, mac_text: str, addresses: tuple[str, ...]) -> Table:
    mac, ips = links.pack_mac(mac_text), interfaces.ips_of(addresses)
    own = nft.frame_has(_SOURCE_MAC, mac) + nft.go_to("addresses")
    chains = (
        Chain("frames", "filter", nftables.EGRESS, 0, (own, nft.drop()), name),
        subchain("addresses", *_addresses(mac, ips), nft.drop()),
        subchain("ipv6", *_ipv6(), nft.accept()),
        subchain("one_hop", *_one_hop(), nft.drop()),
        subchain("ask_router", *_with_option(8, 1, mac), nft.drop()),
        subchain("ask_neighbour", *_with_option(24, 1, mac), nft.drop()),
        subchain(
            "neighbour", *(own + nft.go_to("answer") for own in _own(_TARGET, mac, ips)), nft.drop()
        ),
        subchain("answer", *_with_option(24, 2, mac), nft.drop()),
    )
    return _empty(index)._replace(chains=chains)


def _addresses(mac: bytes, ips: Sequence[IP]) -> Iterator[bytes]:
    for ip in (each.packed for each in ips if each.version == 4):
        yield nft.frame_has(_TYPE, _IPV4) + nft.frame_has(_IPV4_SOURCE, ip) + nft.accept()
        sender = nft.frame_has(_ARP_SENDER, mac + ip)
        yield nft.frame_has(_TYPE, _ARP_OVER_ETHERNET) + sender + nft.accept()
    for own in _own(_IPV6_SOURCE, mac, ips):
        yield nft.frame_has(_TYPE, _IPV6) + own + nft.go_to("ipv6")


def _own(offset: int, mac: bytes, ips: Sequence[IP]) -> Iterator[bytes]:
    """Each IPv6 address. In the middle of a link-local one, ipvlan puts a number of its own."""
    yield from (nft.frame_has(offset, ip.packed) for ip in ips if ip.version == 6)
    for first in (mac[0] ^ 2, mac[0]):
        start = b"\xfe\x80" + bytes(6) + bytes([first]) + mac[1:3]
        yield nft.frame_has(offset, start) + nft.frame_has(offset + 13, mac[3:])


def _ipv6() -> Iterator[bytes]:
    chains = {_ASK_ROUTER: "ask_router", _ASK_NEIGHBOUR: "ask_neighbour", _NEIGHBOUR: "neighbour"}
    for kind in range(_ASK_ROUTER, _REDIRECT + 1):
        verdict = nft.go_to(chains[kind]) if kind in chains else nft.drop()
        yield _has(_NEXT_HEADER, _ICMP) + _has(_ICMP_TYPE, kind) + verdict
    yield _has(_HOP_LIMIT, 255) + nft.go_to("one_hop")  # Hosts heed discovery only with this.


def _one_hop() -> Iterator[bytes]:
    return (_has(_NEXT_HEADER, each) + nft.accept() for each in (_ICMP, *_NOT_EXTENSIONS))


def _with_option(length: int, kind: int, mac: bytes) -> Iterator[bytes]:
    """A message of this length, which may have one option: the link's own MAC."""
    yield nft.frame_has(_LENGTH, length.to_bytes(2)) + nft.accept()
    option = nft.frame_has(_ICMP_TYPE + length, bytes([kind, 1]) + mac)
    yield nft.frame_has(_LENGTH, (length + 8).to_bytes(2)) + option + nft.accept()


def _has(offset: int, byte: int) -> bytes:
    return nft.frame_has(offset, bytes([byte]))
