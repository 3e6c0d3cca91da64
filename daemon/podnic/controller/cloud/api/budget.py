"""The hourly request quota, with a share that housekeeping must leave for pods."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from podnic.controller.cloud.api.errors import OverBudget

HOUR = 3600.0
_HOUSEKEEPING_SHARE = 0.6


class Budget:
    """A sliding window, which keeps within the quota wherever the cloud's own hour begins."""

    def __init__(self, clock: Callable[[], float], limit: int = 2000) -> None:
        self.limit = limit
        self.requests = 0
        self._clock = clock
        self._spent: deque[float] = deque()
        self._share = 1.0

    @property
    def remaining(self) -> int:
        """Safe to read from another thread."""
        since = self._clock() - HOUR
        return max(0, self.limit - sum(at > since for at in tuple(self._spent)))

    @contextmanager
    def priority(self, urgent: bool) -> Iterator[None]:
        """Calls in this block serve a move or a waiting pod, or else are housekeeping."""
        before, self._share = self._share, 1.0 if urgent else _HOUSEKEEPING_SHARE
        try:
            yield
        finally:
            self._share = before

    def check(self) -> None:
        now, allowed = self._clock(), int(self.limit * self._share)
        while self._spent and self._spent[0] + HOUR <= now:
            self._spent.popleft()
        if len(self._spent) >= allowed:
            raise OverBudget(self.limit, self._spent[-allowed] + HOUR - now)

    def spend(self) -> None:
        self.check()
        self.requests += 1
        self._spent.append(self._clock())
