"""Telling switches and neighbours where an address is now.

Neither way needs a packet socket, whose closing would cost ADD a grace period.
"""

import errno
import socket
import struct
from collections.abc import Collection, Iterable
from functools import partial

from podnic.model.sandbox import SandboxID
from podnic.model.values import IP
from podnic.net.netlink import addresses, framing, links, routes
from podnic.net.netlink.framing import Request, attribute, kernel_errors
from podnic.net.netlink.links import Link
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Host, Sandbox

_NEW_NEIGHBOUR, _DELETE_NEIGHBOUR, _DESTINATION, _RESOLVE_NOW = 28, 29, 1, 0x1
_NEIGHBOUR = struct.Struct("=BxxxiHBB")
_ADVERTISEMENT, _OVERRIDE, _TARGET_MAC = 136, 0x20000000, 2
_REPEATS = (1, 2)
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.02, 5.0


def announce(sandbox: Sandbox, link: Link, ips: Iterable[IP]) -> None:
    for ip in ips:
        if ip.version == 4:
            _send_gratuitous_arp(sandbox, link, ip)
            continue
        _send_advertisement(sandbox, link, ip)
        if link.kind != "macvlan":  # Its switch port has just come up, and may not forward yet.
            repeat = partial(_repeat_advertisement, sandbox.host, sandbox.id, link.index, ip)
            for seconds in _REPEATS:
                sandbox.host.background.run_later(seconds, repeat)


def announce_once_assigned(
    host: Host, where: SandboxID, ips: Collection[IP], pause: float = _FIRST_LOOK_SECONDS
) -> None:
    """For addresses that another plugin is about to add. The stock ones announce too early."""

    def look() -> None:
        with host.open_sandbox(where.path) as sandbox:
            if sandbox.id != where:
                return
            pending = set(ips)
            for address in addresses.listed(sandbox):
                link = sandbox.link_at(address.index) if address.ip in pending else None
                if link and link.running and routes.is_local(sandbox, address.ip):
                    announce(sandbox, link, [address.ip])
                    pending.remove(address.ip)
        if pending and pause < _LAST_LOOK_SECONDS:
            announce_once_assigned(host, where, pending, pause * 1.5)

    host.background.run_later(pause, look)


def _repeat_advertisement(host: Host, where: SandboxID, index: int, ip: IP) -> None:
    with host.open_sandbox(where.path) as sandbox:
        link = sandbox.link_at(index)
        if sandbox.id == where and link and link.up and routes.is_local(sandbox, ip):
            _send_advertisement(sandbox, link, ip)


def _send_gratuitous_arp(namespace: Namespace, link: Link, ip: IP) -> None:
    """Have the kernel resolve its own address: it asks now, and twice more a second apart."""
    action = f"announce {ip}"
    entry = _NEIGHBOUR.pack(socket.AF_INET, link.index, 0, _RESOLVE_NOW, 0)
    entry += attribute(_DESTINATION, ip.packed)
    namespace.netlink.change(
        Request(action, _DELETE_NEIGHBOUR, entry, harmless=(errno.ENOENT,)),
        Request(action, _NEW_NEIGHBOUR, entry, framing.CREATE | framing.REPLACE),
    )


def _send_advertisement(namespace: Namespace, link: Link, ip: IP) -> None:
    message = struct.pack("!BBHI", _ADVERTISEMENT, 0, 0, _OVERRIDE) + ip.packed
    message += bytes([_TARGET_MAC, 1]) + links.pack_mac(link.mac)
    with (
        kernel_errors(f"announce {ip}"),
        namespace.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as sender,
    ):
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_LOOP, 0)
        sender.bind((str(ip), 0, 0, link.index))
        sender.sendto(message, ("ff02::1", 0, 0, link.index))
