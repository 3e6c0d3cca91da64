"""Asks the wire whether anybody has an address (rule 10), without claiming it."""

import ipaddress
import os
import socket
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from podnic.model.values import IP
from podnic.net import interfaces
from podnic.net.netlink import links
from podnic.net.netlink.framing import kernel_errors
from podnic.net.netlink.links import Link
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Sandbox

_TRIES, _PAUSE_SECONDS = 3, 0.16
_ARP, _IPV6 = b"\x08\x06", b"\x86\xdd"
_ETHERNET_TO_IPV4 = b"\x00\x01\x08\x00\x06\x04"
_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOLICITED_NODE = ipaddress.IPv6Address("ff02::1:ff00:0").packed[:13]
_EVERY_PROTOCOL = 3
_SOL_PACKET, _ADD_MEMBERSHIP, _ALL_MULTICAST, _IGNORE_OUTGOING = 263, 1, 2, 23


class Answer(NamedTuple):
    address: str
    mac: str


def probe(
    sandbox: Sandbox, index: int, addresses: Iterable[str | IP], *, keep_mac: bool = False
) -> Answer | None:
    """Takes half a second if nobody answers, and leaves the link as it was.

    The link must still be down, unless it may probe from the MAC that it has.
    """
    ips = interfaces.ips_of(addresses)
    with _raised(sandbox, index, keep_mac) as link, _listening(sandbox, link) as wire:
        for _ in range(_TRIES):
            for ip in ips:
                wire.send(question(links.pack_mac(link.mac), ip))
            for frame in _frames(wire, _PAUSE_SECONDS):
                if answer := answer_in(frame, ips) or _rival_in(frame, ips, link.mac):
                    return answer
    return None


def answers(namespace: Namespace, link: Link, ips: Sequence[IP]) -> Iterator[Answer]:
    """Every answer in half a second, asked from a link that is up and stays untouched."""
    with _listening(namespace, link) as wire:
        for _ in range(_TRIES):
            for ip in ips:
                wire.send(question(links.pack_mac(link.mac), ip))
            frames = _frames(wire, _PAUSE_SECONDS)
            yield from filter(None, (answer_in(frame, ips) for frame in frames))


def question(mac: bytes, ip: IP) -> bytes:
    """From the unspecified address, so that no neighbour's cache changes (RFC 5227, RFC 4862)."""
    if ip.version == 4:
        request = _ETHERNET_TO_IPV4 + b"\x00\x01" + mac + bytes(4) + bytes(6) + ip.packed
        return b"\xff" * 6 + mac + _ARP + request
    group = _SOLICITED_NODE + ip.packed[13:]
    rest = bytes(4) + ip.packed
    length, kind = 4 + len(rest), bytes([_SOLICITATION, 0])
    summed = checksum(group + struct.pack("!II", length, socket.IPPROTO_ICMPV6) + kind + rest)
    header = struct.pack("!IHBB", 6 << 28, length, socket.IPPROTO_ICMPV6, 255) + bytes(16) + group
    return b"\x33\x33" + group[12:] + mac + _IPV6 + header + kind + summed + rest


def answer_in(frame: bytes, ips: Iterable[IP]) -> Answer | None:
    """Any ARP packet from an address shows that it is taken, as does an advertisement of it."""
    protocol, packet = frame[12:14], frame[14:]
    if protocol == _ARP and packet.startswith(_ETHERNET_TO_IPV4):
        mac, claimed = packet[8:14], packet[14:18]
    elif protocol == _IPV6 and packet[6:7] + packet[40:41] == bytes([58, _ADVERTISEMENT]):
        mac, claimed = frame[6:12], packet[48:64]
    else:
        return None
    for ip in ips:
        if ip.packed == claimed and (ip.version == 4) == (protocol == _ARP):
            return Answer(str(ip), mac.hex(":"))
    return None


def _rival_in(frame: bytes, ips: Iterable[IP], own_mac: str) -> Answer | None:
    """Two pods that ask for one address at once would both hear no answer."""
    mac = frame[6:12]
    for ip in ips:
        if mac.hex(":") != own_mac and frame.startswith(question(mac, ip)):
            return Answer(str(ip), mac.hex(":"))
    return None


@contextmanager
def _raised(sandbox: Sandbox, index: int, keep_mac: bool) -> Iterator[Link]:
    """Never with the claim's MAC: that would take a live holder's entry in the switch."""
    link = interfaces.require(sandbox, index)
    if link.up and keep_mac:
        yield interfaces.await_carrier(sandbox, index)
        return
    restore = [links.change(index, up=False)]
    if not keep_mac:
        restore.append(links.change(index, mac=link.mac))
        sandbox.netlink.change(links.change(index, mac=(b"\x06" + os.urandom(5)).hex(":")))
    try:
        yield interfaces.bring_up(sandbox, index, ipv6=False)
    finally:
        sandbox.netlink.change(*restore)


@contextmanager
def _listening(namespace: Namespace, link: Link) -> Iterator[socket.socket]:
    with (
        kernel_errors(f"probe from {link.name}"),
        namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire,
    ):
        membership = struct.pack("=iHH8x", link.index, _ALL_MULTICAST, 0)
        wire.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
        wire.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        wire.bind((link.name, _EVERY_PROTOCOL))
        yield wire


def _frames(wire: socket.socket, seconds: float) -> Iterator[bytes]:
    """Those that arrive in this time, and those that are queued when it ends."""
    end = time.monotonic() + seconds
    backlog = 4096  # More than a receive buffer holds: a flood cannot prolong the probe.
    while backlog:
        left = end - time.monotonic()
        backlog -= left <= 0
        wire.settimeout(max(left, 0))
        try:
            yield wire.recv(128)
        except (TimeoutError, BlockingIOError):
            return


def checksum(data: bytes) -> bytes:
    return (-int.from_bytes(data) % 0xFFFF).to_bytes(2)
