"""A handle on a network namespace. The only place that calls setns."""

import ctypes
import errno
import logging
import os
import socket
import struct
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self

from podnic.net.netlink import iproute
from podnic.net.netlink.framing import KernelError, Netlink, kernel_errors

log = logging.getLogger(__name__)

CURRENT = "/proc/thread-self/ns/net"
CLONE_NEWNET = 0x40000000

_NETLINK_NETFILTER = 12
_SO_NETNS_COOKIE = 71
# PyDLL keeps the GIL: setns never blocks, and winning the GIL back costs more than the call.
_libc = ctypes.PyDLL(None, use_errno=True)


class Namespace:
    """Owns a descriptor, which keeps the namespace alive until `close`. Safe in any thread."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._cookie = 0
        self.iproute = iproute.Connection(self.entered)
        self.netlink = Netlink(lambda: self.socket(socket.AF_NETLINK, socket.SOCK_RAW))
        self.netfilter = Netlink(
            lambda: self.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.iproute.close()
        self.netlink.close()
        self.netfilter.close()
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    @property
    def cookie(self) -> int:
        """The kernel's id of the namespace, never reused within a boot."""
        if not self._cookie:  # In Python 3.11, cached_property has one lock for all instances.
            action = "identify a network namespace, which takes Linux 5.14 or newer"
            with self.netlink.connection(action) as connection:
                packed = connection.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)
            (self._cookie,) = struct.unpack("=Q", packed)
        return self._cookie

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Switch this thread only. Sockets and processes that it makes stay in the namespace."""
        with kernel_errors("open this thread's network namespace"):
            home = os.open(CURRENT, os.O_RDONLY)
        try:
            # Entering `home` first shows that there is a way back.
            if _libc.setns(home, CLONE_NEWNET) or _libc.setns(self.fd, CLONE_NEWNET):
                raise KernelError("enter a network namespace", ctypes.get_errno())
            try:
                yield
            finally:
                if _libc.setns(home, CLONE_NEWNET):
                    # A pool would reuse this thread for another pod. A restart harms no pod.
                    log.critical("a thread cannot leave a network namespace; exiting")
                    os._exit(os.EX_OSERR)
        finally:
            os.close(home)

    def read_sysctl(self, name: str) -> str:
        """`name` is a path below /proc/sys/net."""
        with self.entered():
            return _read_sysctl(name)

    def read_sysctls(self, names: Iterable[str]) -> dict[str, int]:
        with self.entered():
            return {name: int(_read_sysctl(name)) for name in names}

    def write_sysctls(self, settings: Mapping[str, int]) -> None:
        """IPv6 settings are skipped where the kernel or the link has no IPv6."""
        with self.entered():
            for name, value in settings.items():
                try:
                    fd = os.open(f"/proc/sys/net/{name}", os.O_WRONLY)
                    try:
                        os.write(fd, b"%d" % value)
                    finally:
                        os.close(fd)
                except OSError as error:
                    if not (error.errno == errno.ENOENT and name.startswith("ipv6/")):
                        raise KernelError(f"set net/{name}", error.errno or errno.EIO) from error

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        with kernel_errors("open a socket"), self.entered():
            return socket.socket(family, kind, protocol)


def _read_sysctl(name: str) -> str:
    with kernel_errors(f"read net/{name}"):
        fd = os.open(f"/proc/sys/net/{name}", os.O_RDONLY)  # Every ADD reads some.
        try:
            return os.read(fd, 4096).decode().strip()
        finally:
            os.close(fd)


def create() -> int:
    """The descriptor of a new namespace, which nothing else holds."""

    def unshare() -> int:
        if _libc.unshare(CLONE_NEWNET):
            raise KernelError("create a network namespace", ctypes.get_errno())
        return os.open(CURRENT, os.O_RDONLY)

    with ThreadPoolExecutor(1) as throwaway_thread:
        return throwaway_thread.submit(unshare).result()
