"""The bound on one wait, which another thread can cut short."""

import threading
import time


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._woken = threading.Event()
        self.cancelled = ""
        """Why the wait was called off, if it was."""

    @property
    def remaining(self) -> float:
        return 0.0 if self.cancelled else max(0.0, self._end - time.monotonic())

    @property
    def over(self) -> bool:
        return self.remaining == 0

    def sleep(self, at_most: float) -> bool:
        """Wait until nudged, or for `at_most` seconds. False once the deadline is over."""
        self._woken.wait(min(at_most, self.remaining))
        self._woken.clear()
        return not self.over

    def nudge(self, *_: object) -> None:
        """End the current or next sleep: what it waits for may have happened."""
        self._woken.set()

    def cancel(self, reason: str) -> None:
        self.cancelled = self.cancelled or reason
        self._woken.set()
