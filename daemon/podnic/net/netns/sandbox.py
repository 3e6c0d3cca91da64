"""The node's network namespace, and the sandboxes that it serves."""

import errno
import itertools
import os
import random
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from podnic.model.errors import InvalidNamespace, TryAgain
from podnic.model.sandbox import SandboxID
from podnic.model.values import IP
from podnic.net.background import Background, wait_until
from podnic.net.netlink import addresses, iproute, links
from podnic.net.netlink.framing import KernelError, kernel_errors
from podnic.net.netlink.links import Link
from podnic.net.netns import namespace, namespace_paths, nsids
from podnic.net.netns.namespace import Namespace

__all__ = ["CHOSEN_INDEXES", "Host", "Link", "Sandbox"]

CHOSEN_INDEXES = range(1 << 30, (1 << 31) - 2, 2)
"""Far above what the kernel hands out. Each is followed by one for the pod's side link."""

_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES)
_DEPARTURE_SECONDS = 30


class Sandbox(Namespace):
    """Keeps the namespace alive while it is open, so hold it for one operation only."""

    def __init__(self, host: "Host", fd: int, path: str, nsid: int | None = None) -> None:
        """Pass `nsid` if the node is known to have that id for it."""
        super().__init__(fd)
        self.host = host
        try:
            if self.cookie == host.cookie:
                raise InvalidNamespace(
                    f"CNI_NETNS {path} is the node's own network namespace", fix="give the pod's"
                )
            nsid = nsids.assign(host, self) if nsid is None else nsid
        except BaseException:
            self.close()
            raise
        self.id = SandboxID(
            path=path, cookie=self.cookie, nsid=nsid, bootID=host.boot_id, node_cookie=host.cookie
        )

    def close(self) -> None:
        # Closing a socket that changed nftables waits for a grace period.
        for connection in self.netfilter.take_sockets():
            self.host.background.run(connection.close)
        super().close()

    def link_named(self, name: str) -> Link | None:
        return links.named(self, name)

    def link_at(self, index: int) -> Link | None:
        return links.at(self, index)

    def delete_link(self, index: int) -> None:
        """Return once the link is closed and unlisted, as `Host.delete_link` does."""
        _delete(self.host, index, self.id.nsid, lambda: not links.is_listed(self, index))

    def send_off(self, index: int, move: Callable[[], None]) -> Future[None]:
        """Return once the link has left. From then on nothing stops the move, not even a kill."""
        arrival = self.host.background.run(move)
        _await_departure(arrival, lambda: not links.is_listed(self, index))
        return arrival


class Host(Namespace):
    """The namespace that the calling thread is in."""

    def __init__(self) -> None:
        super().__init__(os.open(namespace.CURRENT, os.O_RDONLY))
        self.iproute = iproute.KeptConnection(self.entered)
        self.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.background = Background()
        self._turns = itertools.count(random.SystemRandom().randrange(len(CHOSEN_INDEXES)))

    def close(self) -> None:
        self.background.drain()
        super().close()

    def addresses(self) -> list[IP]:
        """Those that others can reach the node at."""
        found = dict.fromkeys(address.ip for address in addresses.listed(self))
        return [ip for ip in found if not ip.is_loopback and not ip.is_link_local]

    def new_index(self) -> int:
        """An index for a link that does not exist yet. Each run counts from a random start."""
        return CHOSEN_INDEXES[next(self._turns) % len(CHOSEN_INDEXES)]

    def delete_link(self, index: int, nsid: int | None = None) -> None:
        """Return once the link is closed and unlisted. The kernel needs far longer to free it."""
        _delete(self, index, nsid, lambda: links.at(self, index, nsid) is None)

    def open_sandbox(self, path: str) -> Sandbox:
        fix = "give the path of the pod's network namespace"
        try:
            fd = namespace_paths.open_path(path)
        except ValueError as error:
            raise InvalidNamespace(f"CNI_NETNS {path!r} is not a path", fix=fix) from error
        except OSError as error:
            if error.errno not in _BAD_PATH:
                raise KernelError(f"open {path}", error.errno or errno.EIO) from error
            raise InvalidNamespace(f"CNI_NETNS {path}: {error.strerror}", fix=fix) from error
        if fd is None:
            raise InvalidNamespace(f"CNI_NETNS {path} is not a network namespace", fix=fix)
        return Sandbox(self, fd, path)

    def is_alive(self, wanted: SandboxID) -> bool:
        if wanted.boot_id != self.boot_id or not nsids.exists(self, wanted.nsid):
            return False
        if wanted.nsid == nsids.derive(wanted.cookie):
            return True
        # The kernel chose this id before podnic met the sandbox, and may have reused it.
        sandbox = self.find_sandbox(wanted)
        if sandbox:
            sandbox.close()
        return sandbox is not None

    def find_sandbox(self, wanted: SandboxID) -> Sandbox | None:
        """None only if the sandbox is dead. A vanished or reused path proves nothing."""
        if wanted.boot_id != self.boot_id:
            return None
        sandbox = self.open_by_nsid(wanted.nsid, wanted.path)
        if sandbox is None or sandbox.cookie == wanted.cookie:
            return sandbox
        sandbox.close()
        return None

    def open_by_nsid(self, nsid: int, path: str = "") -> Sandbox | None:
        """Whichever sandbox has this id now. `path` is where to look first."""
        if (fd := self._open_if_it_has(nsid, path)) is not None:
            try:
                return Sandbox(self, fd, path, nsid)
            except InvalidNamespace:
                return None  # The node's own.
        if nsid == nsids.of(self, self.fd) or not nsids.exists(self, nsid):
            return None
        with kernel_errors("search for a sandbox"):
            for candidate in namespace_paths.visible():
                if (fd := self._open_if_it_has(nsid, candidate)) is not None:
                    return Sandbox(self, fd, path or candidate, nsid)
        try:
            return Sandbox(self, nsids.open_namespace(self, nsid), path)
        except KernelError:
            if nsids.exists(self, nsid):
                raise
            return None

    def _open_if_it_has(self, nsid: int, path: str) -> int | None:
        try:
            fd = namespace_paths.open_path(path)
        except (OSError, ValueError):
            return None
        if fd is None or nsids.of(self, fd) == nsid:
            return fd
        os.close(fd)
        return None


def _delete(host: Host, index: int, nsid: int | None, is_gone: Callable[[], bool]) -> None:
    if not is_gone():
        deletion = host.background.run(lambda: host.netlink.change(links.delete(index, nsid)))
        _await_departure(deletion, is_gone)


def _await_departure(request: Future[None], is_gone: Callable[[], bool]) -> None:
    if not wait_until(lambda: request.done() or is_gone(), _DEPARTURE_SECONDS):
        raise TryAgain(f"the kernel has not removed a link in {_DEPARTURE_SECONDS} s")
    if request.done():
        request.result()
