"""Asks through the routers whether anybody has an address (rule 10)."""

import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from podnic.model.values import IP
from podnic.net import probe
from podnic.net.netlink.addresses import FAMILY
from podnic.net.netlink.framing import kernel_errors
from podnic.net.netns.sandbox import Host

_PROTOCOLS = {4: socket.IPPROTO_ICMP, 6: socket.IPPROTO_ICMPV6}
_ECHO, _REPLY = {4: 8, 6: 128}, {4: 0, 6: 129}
_TRIES, _PAUSE_SECONDS = 3, 0.16


def first_answer(host: Host, ips: Sequence[IP]) -> probe.Answer | None:
    """Takes half a second if nobody answers."""
    token = os.urandom(12)
    with kernel_errors("ping from the node"), ExitStack() as opened:
        asking = {
            opened.enter_context(
                host.socket(FAMILY[ip.version], socket.SOCK_RAW, _PROTOCOLS[ip.version])
            ): ip
            for ip in ips
        }
        for _ in range(_TRIES):
            for each, ip in asking.items():
                with suppress(OSError):  # The node may have no route there.
                    each.sendto(_echo(ip.version, token), (str(ip), 0))
            if found := _await_reply(asking, token):
                return probe.Answer(str(found), "a host behind the routers")
    return None


def _echo(version: int, token: bytes) -> bytes:
    start = struct.pack("!BB", _ECHO[version], 0)
    return start + probe.checksum(start + token) + token  # For IPv6 the kernel writes its own.


def _await_reply(asking: dict[socket.socket, IP], token: bytes) -> IP | None:
    poller, end = select.poll(), time.monotonic() + _PAUSE_SECONDS
    for each in asking:
        poller.register(each, select.POLLIN)
    while (left := end - time.monotonic()) > 0:
        ready = dict(poller.poll(left * 1000))
        for each, ip in ((s, ip) for s, ip in asking.items() if s.fileno() in ready):
            packet, (sender, *_) = each.recvfrom(256)
            message = packet[-4 - len(token) :]
            if sender == str(ip) and (message[0], message[4:]) == (_REPLY[ip.version], token):
                return ip
    return None
