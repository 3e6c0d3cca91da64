"""How a writer wakes the watches of every process: it touches the database file.

Watching the write-ahead log instead would wake them before the commit can be read.
"""

import contextlib
import ctypes
import os
import select
from pathlib import Path

_IN_ATTRIB = 0x4

_UNRUNG_SECONDS = 1.0
"""The longest sleep, in case a writer died between its commit and the bell."""
_POLL_SECONDS = 0.02
"""The sleep if the kernel has no inotify instance to spare."""


def ring(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


class Notifications:
    def __init__(self, path: Path) -> None:
        self._nudges = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._touches = _watch_attributes(path)
        self._poll = select.poll()
        self._poll.register(self._nudges, select.POLLIN)
        if self._touches is not None:
            self._poll.register(self._touches, select.POLLIN)

    def wait(self) -> None:
        seconds = _POLL_SECONDS if self._touches is None else _UNRUNG_SECONDS
        for descriptor, _ in self._poll.poll(seconds * 1000):
            os.read(descriptor, 4096)

    def nudge(self) -> None:
        """End the wait in this process alone."""
        os.eventfd_write(self._nudges, 1)

    def close(self) -> None:
        os.close(self._nudges)
        if self._touches is not None:
            os.close(self._touches)


def _watch_attributes(path: Path) -> int | None:
    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
    if descriptor < 0:
        return None
    if libc.inotify_add_watch(descriptor, bytes(path), _IN_ATTRIB) < 0:
        os.close(descriptor)
        return None
    return descriptor
