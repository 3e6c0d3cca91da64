"""Choosing the one controller that writes, by compare-and-swap on a Lease.

No two clocks are ever compared. The leader counts its lease from before it sent the renewal, and a
standby from after it saw that renewal, so the leader's count always runs out first.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from podnic.model.base import Metadata, now
from podnic.model.kube.lease import Lease
from podnic.runtime.clock import uptime
from podnic.store.protocol import Conflict, Store

log = logging.getLogger(__name__)

LEASE_NAME = "podnic-controller"

Clock = Callable[[], float]


@dataclass(frozen=True)
class Timing:
    lease_seconds: int

    @property
    def request(self) -> float:
        """The longest that a call to the store may be in flight."""
        return self.lease_seconds / 3

    @property
    def writable(self) -> float:
        """How long after a renewal a write may begin. A tenth is spare for clocks that drift."""
        return self.lease_seconds * 0.9 - self.request

    @property
    def renewal(self) -> float:
        return self.lease_seconds / 8

    @property
    def break_after(self) -> float:
        return self.renewal + 2.5

    @property
    def poll(self) -> float:
        return min(self.renewal, 0.5)


@dataclass
class Term:
    """One unbroken term of leadership. Once it is over it stays over."""

    clock: Clock
    writable_until: float
    ended: bool = False

    def lasts(self) -> bool:
        if self.clock() >= self.writable_until:
            self.ended = True
        return not self.ended


class Election:
    def __init__(
        self, store: Store, namespace: str, identity: str, timing: Timing, clock: Clock = uptime
    ) -> None:
        self._store = store
        self._namespace = namespace
        self._identity = identity
        self._timing = timing
        self._clock = clock
        self._term: Term | None = None
        self._resigned = False
        self._seen: Lease | None = None
        self._seen_at = self._tried_at = clock()
        self._answered_at: float | None = None
        self._in_touch_since = self._seen_at

    @property
    def term(self) -> Term | None:
        term = self._term
        return term if term and term.lasts() else None

    def is_running(self) -> bool:
        """Whether steps are being taken, even in vain: a restart would not mend the store."""
        return self._clock() - self._tried_at < max(60, 2 * self._timing.lease_seconds)

    def is_in_touch(self) -> bool:
        at = self._answered_at
        return at is not None and self._clock() - at < self._timing.writable

    def in_touch_for(self) -> float:
        """The seconds since the store last left this process without an answer for long."""
        at, now = self._answered_at, self._clock()
        return now - self._in_touch_since if at and now - at < self._timing.break_after else 0.0

    def step(self) -> float:
        """Renew the Lease, take it, or see who has it. Returns the seconds until the next step."""
        self._tried_at = self._clock()
        lease = self._store.get(Lease, LEASE_NAME, self._namespace)
        self._observe(lease)
        if self._is_for_taking() and not self._resigned:
            self._take(lease)
        elif self._term:
            self._term.ended = True
        if not self.in_touch_for():
            self._in_touch_since = self._clock()
        self._answered_at = self._clock()
        return self._timing.renewal if self.term else self._timing.poll

    def resign(self) -> None:
        """Let a standby take over at once. No write may be in flight."""
        self._resigned = True
        if self._term is None:
            return
        self._term.ended = True
        lease = self._store.get(Lease, LEASE_NAME, self._namespace)
        if lease and lease.spec.holder_identity == self._identity:
            self._store.update(lease.given_up())

    def _observe(self, lease: Lease | None) -> None:
        """A Lease that vanishes stays in mind: its holder writes on until it notices."""
        if lease is None or lease == self._seen:
            return
        holder = lease.spec.holder_identity
        known = self._seen.spec.holder_identity if self._seen else ""
        if holder not in ("", known, self._identity):
            log.info("standing by: %s leads", holder)
        self._seen, self._seen_at = lease, self._clock()

    def _is_for_taking(self) -> bool:
        if self._seen is None or self._seen.spec.holder_identity in ("", self._identity):
            return True
        seconds = self._seen.spec.lease_duration_seconds or self._timing.lease_seconds
        return self._clock() - self._seen_at >= seconds

    def _take(self, lease: Lease | None) -> None:
        blank = Lease(metadata=Metadata(name=LEASE_NAME, namespace=self._namespace))
        ours = (lease or blank).held_by(self._identity, self._timing.lease_seconds, now())
        writable_until = self._clock() + self._timing.writable
        try:
            self._observe(self._store.update(ours) if lease else self._store.create(ours))
        except Conflict as error:
            log.debug("lost the race for the Lease: %s", error)
            return
        if term := self.term:
            term.writable_until = writable_until
        else:
            self._term = Term(self._clock, writable_until)
