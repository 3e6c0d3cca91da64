"""Kernel calls that mostly wait for a grace period, taken off the caller's path."""

import logging
import sched
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

log = logging.getLogger(__name__)

_MOST_THREADS = 32
_DRAIN_SECONDS = 30
_LINGER_SECONDS = 1.0
"""Pods come and go in bursts, and starting a thread costs more than most jobs."""


class Background:
    """Runs jobs side by side, so that they share grace periods. Idle threads soon end."""

    def __init__(self) -> None:
        lock = threading.RLock()
        self._changed, self._job_came = threading.Condition(lock), threading.Condition(lock)
        self._jobs: deque[tuple[Callable[[], object], Future[None]]] = deque()
        self._threads = self._idle = 0
        self._timetable = sched.scheduler()
        self._has_timekeeper = False

    def run(self, job: Callable[[], object]) -> Future[None]:
        outcome: Future[None] = Future()
        with self._changed:
            self._jobs.append((job, outcome))
            if len(self._jobs) <= self._idle:
                self._job_came.notify()
            elif self._threads < _MOST_THREADS:
                threading.Thread(target=self._work, name="kernel-wait", daemon=True).start()
                self._threads += 1
        return outcome

    def run_later(self, seconds: float, job: Callable[[], object]) -> None:
        with self._changed:
            self._timetable.enter(seconds, 0, self.run, (job,))
            self._changed.notify_all()
            if not self._has_timekeeper:
                self._has_timekeeper = True
                self.run(self._keep_time)

    def drain(self) -> None:
        """Finish the jobs that are due, and drop the others."""
        with self._changed:
            for event in self._timetable.queue:
                self._timetable.cancel(event)
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: self._threads == self._idle and not self._jobs, _DRAIN_SECONDS
            )

    def _keep_time(self) -> None:
        with self._changed:
            while (wait := self._timetable.run(blocking=False)) is not None:
                self._changed.wait(wait)
            self._has_timekeeper = False

    def _work(self) -> None:
        while True:
            with self._changed:
                self._idle += 1
                self._changed.notify_all()
                has_job = self._job_came.wait_for(lambda: self._jobs, _LINGER_SECONDS)
                self._idle -= 1
                if not has_job:
                    self._threads -= 1
                    return
                job, outcome = self._jobs.popleft()
            try:
                job()
            except Exception as error:
                log.debug("a background kernel call failed: %s", error)
                outcome.set_exception(error)
            else:
                outcome.set_result(None)


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Poll for something that the kernel finishes by itself, usually within a millisecond."""
    end, pause = time.monotonic() + seconds, 0.0001
    while not condition():
        if time.monotonic() > end:
            return False
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return True
