"""One call at a time for each attachment, and none waits for another attachment's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from podnic.model.attachment import AttachmentKey
from podnic.model.errors import TryAgain
from podnic.runtime.deadline import Deadline


class KeyLocks:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[AttachmentKey, list[Deadline]] = {}
        """A key is here while somebody has its lock, with those who wait for it."""

    @contextmanager
    def wait_for(self, key: AttachmentKey, deadline: Deadline) -> Iterator[None]:
        while not self._take(key, deadline):
            if not deadline.sleep(1.0):
                raise TryAgain(
                    f"another call for {key.interface} of container {key.container_id} is still "
                    "running",
                    fix="try again",
                )
        try:
            yield
        finally:
            self._give_back(key)

    @contextmanager
    def if_free(self, key: AttachmentKey) -> Iterator[bool]:
        """For background work, which leaves a busy attachment to the call that has it."""
        taken = self._take(key, None)
        try:
            yield taken
        finally:
            if taken:
                self._give_back(key)

    def _take(self, key: AttachmentKey, waiter: Deadline | None) -> bool:
        with self._lock:
            queue = self._queues.get(key)
            if queue is None:
                self._queues[key] = []
            elif waiter and waiter not in queue:
                queue.append(waiter)
            return queue is None

    def _give_back(self, key: AttachmentKey) -> None:
        with self._lock:
            for waiter in self._queues.pop(key):
                waiter.nudge()
