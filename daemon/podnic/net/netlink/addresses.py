"""Addresses on links: reading them, and the requests that change them."""

import errno
import ipaddress
import socket
import struct
from dataclasses import dataclass, field

from podnic.model import values
from podnic.model.values import IP, Network
from podnic.net.netlink import framing
from podnic.net.netlink.framing import Request, attribute
from podnic.net.netns.namespace import Namespace

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
HOST_SCOPE = 254

_NEW, _DELETE, _GET = 20, 21, 22
_PEER, _LOCAL, _BROADCAST, _LIFETIMES, _TARGET_NSID = 1, 2, 4, 6, 10
_FLAGS, _METRIC = 8, 9
_NO_DAD, _NO_ROUTE = 0x02, 0x200
_FOREVER = 0xFFFFFFFF
_HEADER = struct.Struct("=BBBBi")


@dataclass(frozen=True, slots=True)
class Address:
    index: int
    ip: IP
    prefix: int
    peer: IP
    """The same as `ip`, except on a point-to-point link."""
    lifetime: int | None = field(default=None, compare=False)
    """The seconds that a listed address has left, rounded up."""

    @classmethod
    def parse(cls, index: int, text: str) -> "Address":
        ip = values.host_of(text)
        return cls(index, ip, int(text.partition("/")[2] or ip.max_prefixlen), ip)

    @property
    def subnet(self) -> Network:
        return ipaddress.ip_network((self.ip.packed, self.prefix), strict=False)

    def __str__(self) -> str:
        return f"{self.ip}/{self.prefix}"


def listed(namespace: Namespace, index: int = 0, nsid: int | None = None) -> list[Address]:
    """Those of one link, or of all. With `nsid`, in the namespace that has that id there."""
    selector = _HEADER.pack(0, 0, 0, 0, index)
    if nsid is None:
        request = Request("list addresses", _GET, selector, harmless=(errno.ENODEV,))
    else:
        selector += framing.u32(_TARGET_NSID, nsid)
        request = Request("list addresses", _GET, selector, harmless=framing.NO_SUCH_NSID)
    bodies = namespace.netlink.dump(request)
    return [_parse(body) for body in bodies if body[0] in FAMILY.values()]


def add(address: Address, lifetime: int | None = None, scope: int = 0) -> Request:
    """Also renews. There is no duplicate detection: the claim already excludes a second holder."""
    seconds = _FOREVER if lifetime is None else lifetime
    body = _identify(address, _NO_DAD if address.ip.version == 6 else 0, scope)
    body += attribute(_LIFETIMES, struct.pack("=IIII", seconds, seconds, 0, 0))
    if address.ip.version == 4 and address.prefix < 31:
        broadcast = int(address.ip) | (0xFFFFFFFF >> address.prefix)
        body += attribute(_BROADCAST, broadcast.to_bytes(4))
    return Request(f"add address {address}", _NEW, body, framing.CREATE | framing.REPLACE)


def with_metric(adding: Request, metric: int) -> Request:
    """The kernel then makes no route for the address, and only reports the metric."""
    more = framing.u32(_METRIC, metric) + framing.u32(_FLAGS, _NO_ROUTE)
    return adding._replace(body=adding.body + more)


def delete(address: Address) -> Request:
    gone = (errno.EADDRNOTAVAIL, errno.ENODEV, errno.ENXIO)
    return Request(f"remove address {address}", _DELETE, _identify(address), harmless=gone)


def _identify(address: Address, flags: int = 0, scope: int = 0) -> bytes:
    header = _HEADER.pack(FAMILY[address.ip.version], address.prefix, flags, scope, address.index)
    return header + attribute(_LOCAL, address.ip.packed) + attribute(_PEER, address.peer.packed)


def _parse(body: bytes) -> Address:
    _, prefix, _, _, index = _HEADER.unpack_from(body)
    found = framing.attributes(body, _HEADER.size)
    local = found.get(_LOCAL) or found[_PEER]
    peer = found.get(_PEER, local)
    _, left = struct.unpack_from("=II", found[_LIFETIMES])
    lifetime = None if left == _FOREVER else left
    return Address(index, ipaddress.ip_address(local), prefix, ipaddress.ip_address(peer), lifetime)
