"""Work on objects one key at a time, so that one that fails or hangs never stalls the others."""

import heapq
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from podnic.model.errors import PodnicError, TryAgain

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = 15.0
_QUIET_FAILURES = 3
"""Lost races are routine, so only a key that keeps losing is worth a warning."""


class WorkQueue(Generic[K]):
    """A key is queued once however often it is added, and is never with two workers at once."""

    def __init__(self, name: str, work: Callable[[K], float | None], workers: int = 2) -> None:
        """`work` may return the seconds after which to look again. If it raises, it is retried."""
        self.name = name
        self._work = work
        self._due: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._order = itertools.count()
        self._busy: set[K] = set()
        self._failures: dict[K, int] = {}
        self._changed = threading.Condition()
        self._stopping = False
        self._threads = [
            threading.Thread(target=self._run, name=f"{name}-{index}", daemon=True)
            for index in range(workers)
        ]

    @property
    def failing(self) -> int:
        """How many keys have failed several times in a row."""
        with self._changed:
            return sum(count > _QUIET_FAILURES for count in self._failures.values())

    def add(self, key: K, delay: float = 0.0) -> None:
        """The earliest request wins, so a delay gathers a burst of changes into one run."""
        due = time.monotonic() + delay
        with self._changed:
            if due < self._due.get(key, math.inf):
                self._due[key] = due
                self._schedule(key)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, timeout: float = 2.0) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        end = time.monotonic() + timeout
        for thread in self._threads:
            if thread.is_alive():
                thread.join(max(0.0, end - time.monotonic()))

    def _schedule(self, key: K) -> None:
        if key in self._due and key not in self._busy:
            heapq.heappush(self._heap, (self._due[key], next(self._order), key))
            self._changed.notify_all()

    def _take(self) -> K | None:
        with self._changed:
            while not self._stopping:
                wait = self._heap[0][0] - time.monotonic() if self._heap else None
                if wait is None or wait > 0:
                    self._changed.wait(wait and min(wait, threading.TIMEOUT_MAX))
                    continue
                due, _, key = heapq.heappop(self._heap)
                # An entry stays in the heap when an earlier request overtakes it.
                if self._due.get(key) == due and key not in self._busy:
                    del self._due[key]
                    self._busy.add(key)
                    return key
            return None

    def _run(self) -> None:
        while (key := self._take()) is not None:
            again = self._attempt(key)
            with self._changed:
                self._busy.remove(key)
                if again is not None:
                    self._due[key] = min(time.monotonic() + again, self._due.get(key, math.inf))
                self._schedule(key)

    def _attempt(self, key: K) -> float | None:
        try:
            again = self._work(key)
        except Exception as error:
            with self._changed:
                count = self._failures[key] = self._failures.get(key, 0) + 1
            routine = isinstance(error, TryAgain) and (count <= _QUIET_FAILURES or self._stopping)
            level = logging.DEBUG if routine else logging.WARNING
            unexpected = not isinstance(error, PodnicError)
            log.log(level, "%s: %s failed: %s", self.name, key, error, exc_info=unexpected)
            return min(_FIRST_RETRY_SECONDS * 2.0 ** min(count - 1, 16), _LAST_RETRY_SECONDS)
        with self._changed:
            self._failures.pop(key, None)
        return again
