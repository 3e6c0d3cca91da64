"""The ADDs in progress: who waits for what, and how to wake or end them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from podnic.model.attachment import AttachmentKey
from podnic.model.errors import TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.runtime.deadline import Deadline

MAX_WAITING = 128
"""Fewer than the server has workers, so that waiting ADDs never starve the DELs they wait for."""

SHUTDOWN = "the daemon is stopping"


class Blocked(TryAgain):
    """Worth waiting for: kubelet would take over ten seconds to ask again."""

    def __init__(self, message: str, claim: NICClaim | None = None, *, fix: str = "") -> None:
        super().__init__(message, fix=fix)
        self.claim = claim
        """The claim in the way, if it is one: held, or being deleted."""


def held_message(claim: NICClaim) -> str:
    holder = claim.status.holder
    assert holder is not None
    who = f"pod {holder.pod}" if holder.pod else f"container {holder.container_id}"
    return (
        f"claim {claim.key} is held by {who} on node {holder.node}; stop that pod, or if it is "
        f"known to be dead, run `podnic release {claim.name} -n {claim.namespace} --force`"
    )


@dataclass(eq=False)
class PendingAdd:
    key: AttachmentKey
    deadline: Deadline
    pod: str = ""
    claim: str = ""
    reason: str = ""
    """What it waits for. Empty while it works."""
    began: float = field(default_factory=time.monotonic)


class WaitingRoom:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._adds: set[PendingAdd] = set()
        self._closed = False

    @contextmanager
    def enter(self, key: AttachmentKey, deadline: Deadline) -> Iterator[PendingAdd]:
        add = PendingAdd(key, deadline)
        with self._lock:
            self._adds.add(add)
            if self._closed:
                deadline.cancel(SHUTDOWN)
        try:
            yield add
        finally:
            with self._lock:
                self._adds.remove(add)

    def admit(self, add: PendingAdd, reason: str) -> None:
        """Let the ADD wait, or refuse it if too many do."""
        with self._lock:
            if not add.reason and sum(bool(each.reason) for each in self._adds) >= MAX_WAITING:
                raise TryAgain(f"{reason} ({MAX_WAITING} ADDs are waiting already)")
            add.reason = reason

    def waiting(self) -> list[PendingAdd]:
        with self._lock:
            return sorted((add for add in self._adds if add.reason), key=lambda add: add.began)

    def has(self, key: AttachmentKey) -> bool:
        """Whether an ADD for this attachment is waiting."""
        return any(add.key == key for add in self.waiting())

    def wake_all(self) -> None:
        for add in self.waiting():
            add.deadline.nudge()

    def cancel(self, key: AttachmentKey, reason: str) -> None:
        with self._lock:
            for add in self._adds:
                if add.key == key:
                    add.deadline.cancel(reason)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for add in self._adds:
                add.deadline.cancel(SHUTDOWN)
