"""Hearing from the kernel when something changes."""

import errno
import os
import select
import socket
import threading
from collections.abc import Callable, Sequence

from podnic.net.netlink import framing
from podnic.net.netlink.framing import Message, kernel_errors
from podnic.net.netns.namespace import Namespace

_SOL_NETLINK, _JOIN, _ALL_NAMESPACES = 270, 1, 8
_STOP_SECONDS = 5


class Listener:
    """Owns one thread, until `close`."""

    def __init__(
        self,
        host: Namespace,
        groups: Sequence[int],
        hear: Callable[[list[Message] | None], None],
        *,
        in_sandboxes: bool = False,
    ) -> None:
        """`hear` gets None if the kernel dropped events, so that anything may have changed."""
        self._hear = hear
        self._events = host.socket(socket.AF_NETLINK, socket.SOCK_RAW)
        options = [(_JOIN, group) for group in groups] + [(_ALL_NAMESPACES, 1)] * in_sandboxes
        try:
            with kernel_errors("listen to the kernel"):
                self._events.bind((0, 0))
                for option, value in options:
                    self._events.setsockopt(_SOL_NETLINK, option, value)
        except BaseException:
            self._events.close()
            raise
        self._closing = os.eventfd(0)
        self._thread = threading.Thread(target=self._listen, name="kernel-events", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._events.fileno() >= 0:
            os.eventfd_write(self._closing, 1)
            self._thread.join(_STOP_SECONDS)
            self._events.close()
            os.close(self._closing)

    def _listen(self) -> None:
        poller = select.poll()
        poller.register(self._events, select.POLLIN)
        poller.register(self._closing, select.POLLIN)
        while self._closing not in dict(poller.poll()):
            self._hear(self._receive())

    def _receive(self) -> list[Message] | None:
        try:
            return list(framing.receive(self._events))
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            return None
