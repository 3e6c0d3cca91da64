"""Neighbour entries that are fixed, so that the kernel never corrects them."""

import errno
import ipaddress
from typing import NamedTuple

from podnic.model.values import IP
from podnic.net.netlink.addresses import FAMILY
from podnic.net.netlink.links import pack_mac
from podnic.net.netns.namespace import Namespace

_NO_ARP, _PERMANENT = 0x40, 0x80


class Neighbour(NamedTuple):
    link: int
    ip: IP
    mac: str


def pinned(namespace: Namespace, index: int) -> list[Neighbour]:
    """Those with a unicast MAC. The kernel pins broadcast and multicast addresses by itself."""
    entries = namespace.iproute.call("list neighbours", lambda route: route.get_neighbours())
    return [
        Neighbour(index, ipaddress.ip_address(each.get("dst")), mac)
        for each in entries
        if each["ifindex"] == index and each["state"] & (_NO_ARP | _PERMANENT)
        if (mac := each.get("lladdr")) and not pack_mac(mac)[0] & 1
    ]


def delete(namespace: Namespace, neighbour: Neighbour) -> None:
    ip = neighbour.ip
    namespace.iproute.call(
        f"remove the neighbour entry of {ip}",
        lambda route: route.neigh(
            "del", dst=str(ip), ifindex=neighbour.link, family=FAMILY[ip.version]
        ),
        harmless=(errno.ENOENT, errno.ENODEV),
    )


def pin(namespace: Namespace, neighbour: Neighbour) -> None:
    ip = neighbour.ip
    entry = {"ifindex": neighbour.link, "family": FAMILY[ip.version], "state": _PERMANENT}
    namespace.iproute.call(
        f"add a neighbour entry for {ip}",
        lambda route: route.neigh("replace", dst=str(ip), lladdr=neighbour.mac, **entry),
    )
