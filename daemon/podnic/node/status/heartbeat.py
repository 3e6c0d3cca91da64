"""The one writer of this node's NICNode. Leases count from its writes (rules 12 and 13)."""

import threading
from collections.abc import Callable

from podnic.features.lease import Grant
from podnic.model.base import Metadata, now
from podnic.model.objects.nic_node import NICNode
from podnic.runtime.clock import uptime
from podnic.store.protocol import Conflict, Store

ATTEMPTS = 5


class Heartbeat:
    def __init__(self, store: Store, node: str, on_surprise: Callable[[], None]) -> None:
        """`on_surprise` is called when somebody else has changed the NICNode."""
        self._store = store
        self._node = node
        self._on_surprise = on_surprise
        self._lock = threading.Lock()
        self._stored: NICNode | None = None
        self._streak = 0
        self._grant: Grant | None = None
        self._granted_until = 0.0
        self._longest = 0
        self._sent_at, self._shown_seconds = 0.0, 0

    @property
    def stored(self) -> NICNode | None:
        return self._stored

    def grant(self, lease_seconds: int, *, renew: bool = False) -> Grant:
        """Cover a lease of this length, by a recent heartbeat or else a new one."""
        grant = self._grant
        covers = grant and grant.seconds >= lease_seconds
        if renew or not (grant and covers and grant.left_of(lease_seconds) > lease_seconds / 2):
            return self._write(lambda stored: stored, lease_seconds)
        return grant

    def publish(self, change: Callable[[NICNode], NICNode]) -> None:
        self._write(change, 0)

    def wind_down(self, share: float) -> None:
        """With no lease to extend. While the NICNode still shows one, silence would mean death."""
        seconds = self._shown_seconds
        if seconds and uptime() > self._sent_at + seconds * share:
            self.publish(lambda stored: stored)

    def _write(self, change: Callable[[NICNode], NICNode], lease_seconds: int) -> Grant:
        with self._lock:
            for _ in range(ATTEMPTS):
                # Until a write is confirmed, the stored version is unknown.
                stored, self._stored = self._stored, None
                try:
                    return self._swap(stored or self._read(), change, lease_seconds)
                except Conflict:
                    self._on_surprise()
            raise Conflict(
                f"NICNode {self._node} keeps changing", fix="is a second daemon using its name?"
            )

    def _read(self) -> NICNode:
        self._streak += 1
        stored = self._store.get(NICNode, self._node)
        if stored is None:
            stored = self._store.create(NICNode(metadata=Metadata(name=self._node)), durable=False)
        if not self._granted_until:
            # An earlier daemon's leases may still run.
            self._granted_until = uptime() + stored.status.lease_seconds
        return stored

    def _swap(
        self, stored: NICNode, change: Callable[[NICNode], NICNode], lease_seconds: int
    ) -> Grant:
        wanted = change(stored)
        if (wanted.spec, wanted.metadata) != (stored.spec, stored.metadata):
            stored = self._store.update(wanted, durable=False)
        sent_at = uptime()
        running = sent_at < self._granted_until
        longest = max(stored.status.lease_seconds, self._longest)
        self._longest = seconds = max(lease_seconds, longest if running else 0)
        status = wanted.status.replace(heartbeat=now(), lease_seconds=seconds)
        self._stored = self._store.update_status(stored.replace(status=status), durable=False)
        self._sent_at, self._shown_seconds = sent_at, seconds
        grant = Grant(status.term, self._streak, sent_at, seconds)
        if lease_seconds:
            self._grant, self._granted_until = grant, sent_at + seconds
        elif not running or (self._grant and self._grant.streak != self._streak):
            self._grant = None
        return grant
