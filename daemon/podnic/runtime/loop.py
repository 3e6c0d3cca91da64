"""A background job that runs at intervals and on request, and survives its own faults."""

import logging
import threading
from collections.abc import Callable

from podnic.model.errors import PodnicError

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.2
_LAST_RETRY_SECONDS = 5.0


class Loop:
    def __init__(self, name: str, job: Callable[[], float | None], interval: float) -> None:
        """The job runs at once. It may return the seconds to wait in place of `interval`."""
        self._job = job
        self._interval = interval
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def nudge(self, *_: object) -> None:
        """Run again as soon as possible."""
        self._woken.set()

    def stop(self, timeout: float = 5.0) -> None:
        self._stopping = True
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def _run(self) -> None:
        retry = _FIRST_RETRY_SECONDS
        while not self._stopping:
            try:
                asked = self._job()
            except Exception as error:
                unexpected = not isinstance(error, PodnicError)
                log.warning("%s failed: %s", self._thread.name, error, exc_info=unexpected)
                pause, retry = min(retry, self._interval), min(retry * 2, _LAST_RETRY_SECONDS)
            else:
                pause, retry = self._interval if asked is None else asked, _FIRST_RETRY_SECONDS
            self._woken.wait(pause)
            self._woken.clear()
