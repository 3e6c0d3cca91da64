"""Namespaces of podnic's own, which a mount keeps alive while no daemon runs."""

import ctypes
import errno
import os
from pathlib import Path

from podnic.model.errors import InvalidRequest
from podnic.net.netlink.framing import KernelError, kernel_errors

_BIND, _DETACH = 4096, 2
_libc = ctypes.CDLL(None, use_errno=True)


def pin(fd: int, path: Path) -> None:
    action = f"mount a network namespace at {path}"
    with kernel_errors(action):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(0o600)
    if _libc.mount(f"/proc/self/fd/{fd}".encode(), os.fsencode(path), None, _BIND, None):
        error = KernelError(action, ctypes.get_errno())
        if error.errno == errno.EPERM:
            raise InvalidRequest(str(error), fix="let the daemon mount, as docs/policy.md shows")
        raise error


def unpin(path: Path) -> None:
    """Removing the file also removes the copies of the mount that containers have got."""
    _libc.umount2(os.fsencode(path), _DETACH)  # If it stays, the file cannot be removed.
    with kernel_errors(f"remove {path}"):
        path.unlink(missing_ok=True)
