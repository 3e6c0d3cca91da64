"""Running the controllers for as long as this process leads, and afresh when it leads again."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from podnic.controller import metrics
from podnic.controller.context import Context, NotLeading, Runnable
from podnic.controller.election import Election, Term
from podnic.model.errors import PodnicError, TryAgain
from podnic.runtime.loop import Loop
from podnic.store.informers import Informers
from podnic.store.protocol import Store, Unavailable

log = logging.getLogger(__name__)

Controller = Callable[[Context], Sequence[Runnable]]
"""Makes runnables that start and stop together."""

_FOLLOW_SECONDS = 0.25


class Leadership:
    def __init__(
        self,
        store: Store,
        election: Election,
        controllers: Mapping[str, Controller],
        prepare: Callable[[Store], object] = lambda store: None,
        on_failure: Callable[[PodnicError], None] = lambda error: None,
        store_wait_seconds: float = math.inf,
        informers: Informers | None = None,
    ) -> None:
        """`prepare` must succeed before any controller starts. If it never can, `on_failure` hears.

        It also hears if the store has not answered once within `store_wait_seconds`.
        """
        self._wait_ends = time.monotonic() + store_wait_seconds
        self._store, self._informers = store, informers
        self._election = election
        self._controllers = controllers
        self._prepare = prepare
        self._on_failure = on_failure
        self._prepared = False
        self._stopping = False
        self._running: _Controllers | None = None
        self._voting = Loop("election", self._vote, 1.0)
        self._following = Loop("leadership", self._follow, _FOLLOW_SECONDS)

    def start(self) -> None:
        """Raises if the store refuses the Lease."""
        metrics.LEADER.set_function(lambda: self._election.term is not None)
        metrics.IN_TOUCH.set_function(self._election.is_in_touch)
        with suppress(Unavailable):
            self._vote()
        self._voting.start()
        self._following.start()

    def stop(self) -> None:
        self._stopping = True
        self._voting.stop()
        self._following.stop()
        if not self._stop_running():
            log.warning("work is still in flight, so the Lease is left to run out")
            return
        try:
            self._election.resign()
        except PodnicError as error:
            log.warning("cannot hand over, so the Lease is left to run out: %s", error)

    def _vote(self) -> float:
        try:
            pause = self._election.step()
        except Unavailable as error:
            if time.monotonic() > self._wait_ends:
                self._wait_ends = math.inf
                self._on_failure(error)
            raise
        self._wait_ends = math.inf  # The address is right, so any later outage is waited out.
        return pause

    def _follow(self) -> None:
        term = self._election.term
        if self._running and self._running.term is not term:
            log.warning("no longer leading: the Lease was not renewed in time")
            self._stop_running()
        if term is None or self._stopping:
            return
        if self._running is None:
            log.info("leading")
            context = Context(
                self._store,
                lambda: term.lasts() and not self._stopping,
                self._informers,
                self._election.in_touch_for,
            )
            self._running = _Controllers(term, context)
        running = self._running
        if self._ensure_prepared(running.context):
            running.start(self._controllers)

    def _ensure_prepared(self, context: Context) -> bool:
        try:
            if not self._prepared:
                self._prepare(context.store)
        except TryAgain:
            raise
        except PodnicError as error:
            self._stopping = True
            self._on_failure(error)
            return False
        self._prepared = True
        return True

    def _stop_running(self) -> bool:
        """Whether all its work has come to rest."""
        running, self._running = self._running, None
        return running is None or running.stop()


class _Controllers:
    """The work of one term. A controller that cannot start is retried, and stalls no other."""

    def __init__(self, term: Term, context: Context) -> None:
        self.term = term
        self.context = context
        self._starters: list[Loop] = []
        self._running: dict[str, Sequence[Runnable]] = {}

    def start(self, controllers: Mapping[str, Controller]) -> None:
        if not self._starters:
            self._starters = [
                Loop(f"starting {name}", partial(self._ensure_started, name, make), 3600)
                for name, make in controllers.items()
            ]
            for starter in self._starters:
                starter.start()

    def stop(self) -> bool:
        for starter in self._starters:
            starter.stop()
        stopped = [_stop(runnables) for runnables in list(self._running.values())]
        self.context.close()
        return all(stopped) and not self.context.is_writing()

    def _ensure_started(self, name: str, make: Controller) -> None:
        if name in self._running:
            return
        runnables: Sequence[Runnable] = ()
        try:
            runnables = make(self.context)
            for runnable in runnables:
                runnable.start()
            self.context.check_leadership()
        except Exception as error:
            _stop(runnables)
            if not isinstance(error, NotLeading):
                raise
        else:
            self._running[name] = runnables
            log.info("started the %s duties", name)


def _stop(runnables: Sequence[Runnable]) -> bool:
    clean = True
    for runnable in reversed(runnables):
        try:
            runnable.stop()
        except Exception:
            log.exception("%s did not stop", type(runnable).__name__)
            clean = False
    return clean
