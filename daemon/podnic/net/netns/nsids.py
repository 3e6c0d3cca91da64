"""A namespace's ids for other namespaces. An id is dropped when its namespace dies."""

import errno
import fcntl
import os
import struct

from podnic.net.netlink import framing
from podnic.net.netlink.framing import Request, as_int, as_text, kernel_errors, u32
from podnic.net.netns.namespace import Namespace

_NEW, _GET = 88, 90
_NSID, _FD = 1, 3
_HEADER = bytes(4)
_FIRST_DERIVED = 1 << 30
_TUNSETIFF, _TUNGETDEVNETNS, _IFF_TUN = 0x400454CA, 0x54E3, 0x1


def derive(cookie: int) -> int:
    """The kernel hands out the lowest free id, so it reuses them. This one is never reused."""
    return _FIRST_DERIVED + cookie % _FIRST_DERIVED


def assign(node: Namespace, other: Namespace) -> int:
    """Give `other` its derived id, unless it already has an id."""
    try:
        give(node, other, derive(other.cookie))
    except framing.KernelError as error:
        if error.errno != errno.EEXIST or (nsid := of(node, other.fd)) is None:
            raise
        return nsid
    return derive(other.cookie)


def give(node: Namespace, other: Namespace, nsid: int) -> None:
    body = _HEADER + u32(_FD, other.fd) + u32(_NSID, nsid)
    node.netlink.change(Request("give the sandbox an id", _NEW, body))


def of(node: Namespace, fd: int) -> int | None:
    body = node.netlink.get(Request("read a namespace's id", _GET, _HEADER + u32(_FD, fd)))
    nsid = _parse(body or b"")
    return None if nsid < 0 else nsid


def exists(node: Namespace, nsid: int) -> bool:
    body = _HEADER + u32(_NSID, nsid)
    request = Request("look for a namespace", _GET, body, harmless=(errno.ENOENT,))
    return node.netlink.get(request) is not None


def listed(node: Namespace) -> list[int]:
    return [_parse(body) for body in node.netlink.dump(Request("list namespaces", _GET, _HEADER))]


def open_namespace(node: Namespace, nsid: int) -> int:
    """A descriptor for a namespace that no path leads to.

    No call opens a namespace by id. But a link can be sent there by id, and a tun link tells the
    holder of its file where it is. The link goes when the file is closed.
    """
    with kernel_errors("reach a sandbox that has no path, which takes /dev/net/tun"):
        with node.entered():
            tun = os.open("/dev/net/tun", os.O_RDWR)
        try:
            settings = struct.pack("16sH22x", b"podnic-" + os.urandom(4).hex().encode(), _IFF_TUN)
            name = as_text(fcntl.ioctl(tun, _TUNSETIFF, settings))
            node.iproute.call(
                f"move link {name} to namespace {nsid}",
                lambda route: route.link("update", ifname=name, if_netnsid=nsid),
            )
            return fcntl.ioctl(tun, _TUNGETDEVNETNS)
        finally:
            os.close(tun)


def _parse(body: bytes) -> int:
    return as_int(framing.attributes(body, len(_HEADER)).get(_NSID), -1)
