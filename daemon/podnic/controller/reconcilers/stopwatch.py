"""How long this leader has seen a state last. A wall clock that steps has no effect on it."""

import time
from collections.abc import Hashable

from podnic.model.base import Key


class Stopwatch:
    """One per object. A work queue gives each key to one thread at a time, so there is no lock."""

    def __init__(self) -> None:
        self._started: dict[Key, tuple[Hashable, float]] = {}

    def elapsed(self, key: Key, state: Hashable, at_least: float = 0.0) -> float:
        """Starts again whenever the state is another than last time."""
        now = time.monotonic()
        known, start = self._started.get(key, (state, now))
        start = min(start if known == state else now, now - at_least)
        self._started[key] = (state, start)
        return now - start

    def reset(self, key: Key) -> None:
        self._started.pop(key, None)
