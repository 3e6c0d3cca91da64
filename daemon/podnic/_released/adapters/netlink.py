"""Moving links with hand-encoded requests."""

import socket
import struct
from concurrent.futures import Future
from contextlib import closing

from podnic.net.netlink.framing import Netlink, Request, text, u32
from podnic.net.netlink.links import Link
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Sandbox

_SET = 19
_NAME, _NS_FD, _TARGET_NSID, _NEW_INDEX = 3, 28, 46, 49
_UP = 0x1
_HEADER = struct.Struct("=4xiII")


def move(link: Link, to: Namespace, *, index: int, name: str, up: bool = False) -> Request:
    body = _HEADER.pack(link.index, _UP if up else 0, _UP)
    body += u32(_NS_FD, to.fd) + u32(_NEW_INDEX, index) + text(_NAME, name)
    return Request(f"move link {link.name} to another namespace as {name}", _SET, body)


def move_by_nsid(link: Link, nsid: int) -> Request:
    body = _HEADER.pack(link.index, 0, 0) + u32(_TARGET_NSID, nsid)
    return Request(f"move link {link.name} to namespace {nsid}", _SET, body)


def send_away(self: Sandbox, index: int, move: Request) -> Future[None]:
    def carry() -> None:
        with closing(Netlink(lambda: self.socket(socket.AF_NETLINK, socket.SOCK_RAW))) as own:
            own.change(move)

    return self.send_off(index, carry)
