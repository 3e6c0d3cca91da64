"""The paths that lead to network namespaces."""

import fcntl
import glob
import os
import re
from collections.abc import Iterator
from functools import cache

from podnic.net.netns import namespace

_NS_GET_NSTYPE = 0xB703
_NODE_ROOT = "/proc/1/root"
"""A daemon in a container has only /run/netns mounted, but it shares the node's processes."""


def on_node(path: str) -> str:
    """Where this process finds a path of the node. Empty if there is no such file."""
    candidates = (path, _NODE_ROOT + path) if os.path.isabs(path) else (path,)
    return next(filter(os.path.exists, candidates), "")


def open_path(path: str) -> int | None:
    """A descriptor, or None if the path leads to something else. Raises OSError."""
    path = on_node(path) or path
    # Look before opening: opening a FIFO or a device can block, or have effects.
    if os.stat(path).st_dev != _namespace_filesystem():
        return None
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if fcntl.ioctl(fd, _NS_GET_NSTYPE) == namespace.CLONE_NEWNET:
            return fd
    except OSError:
        pass  # It was unmounted in between.
    os.close(fd)
    return None


def visible() -> Iterator[str]:
    """One path for each namespace that is mounted, or has a process, in this process's view."""
    seen = set()
    for path in (*_mounted(), *glob.iglob("/proc/[0-9]*/ns/net")):
        try:
            inode = os.stat(path).st_ino
        except OSError:
            continue
        if inode not in seen:
            seen.add(inode)
            yield path


def _mounted() -> Iterator[str]:
    with open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            root, path = line.split()[3:5]
            if root.startswith(b"net:["):
                yield os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), path))


@cache
def _namespace_filesystem() -> int:
    return os.stat(namespace.CURRENT).st_dev
