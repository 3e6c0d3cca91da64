"""What the controllers work with during one term of leadership."""

import math
import threading
from collections.abc import Callable
from typing import Any, Protocol

from podnic.controller.guarded_store import GuardedStore
from podnic.model.base import Resource
from podnic.model.errors import TryAgain
from podnic.store.events import Recorder
from podnic.store.informer import Informer
from podnic.store.informers import Informers, Loan
from podnic.store.protocol import R, Store, Unavailable

COMPONENT = "podnic-controller"

_SYNC_SECONDS = 60.0


class NotLeading(TryAgain):
    """Another controller may lead by now, so this one must not write."""


class Runnable(Protocol):
    """Work that only the leader does. Each term makes new ones, so none starts twice."""

    def start(self) -> None:
        """Returns once the work goes on in the background."""

    def stop(self) -> None:
        """Also after a `start` that failed or never came."""


class Context:
    def __init__(
        self,
        store: Store,
        leading: Callable[[], bool] = lambda: True,
        informers: Informers | None = None,
        in_touch_for: Callable[[], float] = lambda: math.inf,
    ) -> None:
        """`leading` says whether a write that begins now will end within the leadership."""
        self._leading = leading
        self._closed = False
        self._owns_informers = informers is None
        self.informers = informers or Informers(store)
        self.in_touch_for = in_touch_for
        """For how many seconds the store has answered this process without a break."""
        self._loans: dict[type[Resource], Loan[Any]] = {}
        self._lock = threading.Lock()
        self._guarded = GuardedStore(store, self.check_leadership)
        self.store: Store = self._guarded
        self.events = Recorder(self.store, COMPONENT)

    def check_leadership(self) -> None:
        """Call this just before any write that does not go through `store`."""
        if self._closed or not self._leading():
            raise NotLeading(
                "this controller no longer leads", fix="the next leader will do the work"
            )

    def is_writing(self) -> bool:
        return self._guarded.writes_in_flight > 0

    def informer(self, kind: type[R]) -> Informer[R]:
        """All objects of a kind, shared by all. It waits for the first list."""
        with self._lock:
            if kind not in self._loans:
                self.check_leadership()
                self._loans[kind] = Loan(self.informers(kind))
            informer = self._loans[kind]
        self._await(informer, kind)
        return informer

    def close(self) -> None:
        """End the listeners and refuse all further writes. The store stays open."""
        self.events.close()
        with self._lock:
            self._closed = True
        for loan in self._loans.values():
            loan.give_back()
        if self._owns_informers:
            self.informers.close()

    def _await(self, informer: Informer[R], kind: type[R]) -> None:
        for _ in range(int(_SYNC_SECONDS * 10)):
            if informer.synced.wait(0.1):
                return
            self.check_leadership()
        raise Unavailable(
            f"cannot list {kind.PLURAL}", fix="check the store and the controller's role"
        )


class Rehearsal(Context):
    """What is built on it does no work, but leaves its informers and indexes in the process."""

    def __init__(self, store: Store, informers: Informers) -> None:
        super().__init__(store, lambda: False, informers)

    def informer(self, kind: type[R]) -> Informer[R]:
        """It waits for nothing, so that objects are indexed as they come, and parsed only once."""
        return self._loans.setdefault(kind, Loan(self.informers(kind)))
