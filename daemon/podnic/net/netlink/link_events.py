"""Waiting for a NIC to appear on the node, woken by the kernel's link events."""

import threading
from typing import Self

from podnic.net.netlink import links
from podnic.net.netlink.events import Listener
from podnic.net.netlink.framing import Message
from podnic.net.netns.sandbox import Host, Link
from podnic.runtime.deadline import Deadline

_LINK_GROUP = 1


class LinkEvents:
    """Owns one thread, until `close`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._waiting: list[tuple[str, Deadline]] = []
        self._listener = Listener(host, [_LINK_GROUP], self._hear)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._listener.close()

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

    def _hear(self, events: list[Message] | None) -> None:
        changed = [links.parse(each.body) for each in events or () if each.type == links.NEW]
        with self._lock:
            for mac, deadline in self._waiting:
                if events is None or any(_has(link, mac) for link in changed):
                    deadline.nudge()


def _has(link: Link, mac: str) -> bool:
    return mac in (link.mac, link.permanent_mac)
