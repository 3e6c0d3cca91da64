"""Neighbour entries that are fixed, so that the kernel never corrects them."""

import errno
import ipaddress
import struct
from typing import NamedTuple

from podnic.model.values import IP
from podnic.net import netlink
from podnic.net.addresses import FAMILY
from podnic.net.namespace import Namespace
from podnic.net.netlink import Request

_DELETE, _GET = 29, 30
_IP, _MAC, _LINK = 1, 2, 8
_NO_ARP, _PERMANENT = 0x40, 0x80
_HEADER = struct.Struct("=BxxxiHxx")


class Neighbour(NamedTuple):
    link: int
    ip: IP
    mac: str


def pinned(namespace: Namespace, index: int) -> list[Neighbour]:
    """Those with a unicast MAC. The kernel pins broadcast and multicast addresses by itself."""
    request = Request("list neighbours", _GET, bytes(_HEADER.size) + netlink.u32(_LINK, index))
    found = []
    for body in namespace.netlink.dump(request):
        family, link, state = _HEADER.unpack_from(body)
        if family in FAMILY.values() and link == index and state & (_NO_ARP | _PERMANENT):
            entry = netlink.attributes(body, _HEADER.size)
            if (mac := entry.get(_MAC)) and not mac[0] & 1:
                found.append(Neighbour(index, ipaddress.ip_address(entry[_IP]), mac.hex(":")))
    return found


def delete(neighbour: Neighbour) -> Request:
    body = _HEADER.pack(FAMILY[neighbour.ip.version], neighbour.link, 0)
    body += netlink.attribute(_IP, neighbour.ip.packed)
    gone = (errno.ENOENT, errno.ENODEV)
    return Request(f"remove the neighbour entry of {neighbour.ip}", _DELETE, body, harmless=gone)
