"""Waiting for a NIC to appear on the node, woken by the kernel's link events."""

import errno
import os
import select
import socket
import threading
from typing import Self

from podnic.net.netlink import framing, links
from podnic.net.netns.sandbox import Host, Link
from podnic.runtime.deadline import Deadline

_LINK_GROUP = 1
_STOP_SECONDS = 5


class LinkEvents:
    """Owns one thread, until `close`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._waiting: list[tuple[str, Deadline]] = []
        self._events = host.socket(socket.AF_NETLINK, socket.SOCK_RAW)
        self._events.bind((0, _LINK_GROUP))
        self._closing = os.eventfd(0)
        self._thread = threading.Thread(target=self._listen, name="link-events", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._events.fileno() >= 0:
            os.eventfd_write(self._closing, 1)
            self._thread.join(_STOP_SECONDS)
            self._events.close()
            os.close(self._closing)

    def wait_for(self, mac: str, deadline: Deadline) -> Link | None:
        """The node's link with this MAC, now or when it arrives. None once the deadline is over."""
        wait = (mac.lower(), deadline)
        with self._lock:
            self._waiting.append(wait)
        try:
            while True:
                link = next(
                    (each for each in links.listed(self._host) if _has(each, wait[0])), None
                )
                if link or not deadline.sleep(deadline.remaining):
                    return link
        finally:
            with self._lock:
                self._waiting.remove(wait)

    def _listen(self) -> None:
        poller = select.poll()
        poller.register(self._events, select.POLLIN)
        poller.register(self._closing, select.POLLIN)
        while self._closing not in dict(poller.poll()):
            changed = self._receive()
            with self._lock:
                for mac, deadline in self._waiting:
                    if changed is None or any(_has(link, mac) for link in changed):
                        deadline.nudge()

    def _receive(self) -> list[Link] | None:
        """None if the kernel dropped events, so that any link may have changed."""
        try:
            messages = list(framing.receive(self._events))
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            return None
        return [links.parse(each.body) for each in messages if each.type == links.NEW]


def _has(link: Link, mac: str) -> bool:
    return mac in (link.mac, link.permanent_mac)
