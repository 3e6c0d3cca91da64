"""Forgetting the connections of an address, so that its next user inherits none."""

import errno
from collections.abc import Iterable

from podnic.model.values import IP
from podnic.net import netlink
from podnic.net.addresses import FAMILY
from podnic.net.namespace import Namespace
from podnic.net.netlink import Request, attribute, nested, u32

_GET, _DELETE = 0x101, 0x102
_ORIGINAL, _REPLY, _ID, _ZONE, _FILTER = 1, 2, 12, 18, 25
_ADDRESSES = 1
_SOURCE = {4: 1, 6: 3}
_BY_SOURCE = 1


def forget(namespace: Namespace, ips: Iterable[IP]) -> None:
    """Every connection has the address as its source in one direction, also under NAT."""
    for ip in ips:
        header = bytes([FAMILY[ip.version], 0, 0, 0])
        action = f"forget the connections of {ip}"
        found = (
            netlink.attributes(body, len(header))
            for selector in _selectors(ip)
            for body in namespace.netfilter.dump(Request(action, _GET, header + selector))
            if ip.packed in body
        )
        deletions = [
            Request(action, _DELETE, header + _identify(entry), harmless=(errno.ENOENT,))
            for entry in found
            if ip.packed in (_source(entry[_ORIGINAL], ip), _source(entry[_REPLY], ip))
        ]
        namespace.netfilter.change(*deletions)


def _selectors(ip: IP) -> list[bytes]:
    if ip.version == 6:
        return [b""]  # Kernels differ on whether an IPv6 filter keeps or drops what matches.
    source = nested(_ADDRESSES, attribute(_SOURCE[4], ip.packed))
    return [
        nested(direction, source) + nested(_FILTER, u32(direction, _BY_SOURCE))
        for direction in (_ORIGINAL, _REPLY)
    ]


def _source(direction: bytes, ip: IP) -> bytes | None:
    return netlink.attributes(netlink.attributes(direction)[_ADDRESSES]).get(_SOURCE[ip.version])


def _identify(entry: dict[int, bytes]) -> bytes:
    rest = b"".join(attribute(kind, entry[kind]) for kind in (_ID, _ZONE) if kind in entry)
    return nested(_ORIGINAL, entry[_ORIGINAL]) + rest
