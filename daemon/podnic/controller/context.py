"""What the controllers work with during one term of leadership."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from podnic.controller.guarded_store import GuardedStore
from podnic.model.base import Resource
from podnic.model.errors import TryAgain
from podnic.store.events import Recorder
from podnic.store.informer import Informer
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
    def __init__(self, store: Store, leading: Callable[[], bool] = lambda: True) -> None:
        """`leading` says whether a write that begins now will end within the leadership."""
        self._leading = leading
        self._closed = False
        self._informers: dict[type[Resource], Informer[Any]] = {}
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
        """All objects of a kind, shared by all. The first call waits for the first list."""
        with self._lock:
            if kind not in self._informers:
                self.check_leadership()
                self._informers[kind] = Informer(self.store, kind)
            informer = self._informers[kind]
        for _ in range(int(_SYNC_SECONDS * 10)):
            if informer.synced.wait(0.1):
                return informer
            self.check_leadership()
        raise Unavailable(
            f"cannot list {kind.PLURAL}", fix="check the store and the controller's role"
        )

    def close(self) -> None:
        """End the watches and refuse all further writes. The store stays open."""
        self.events.close()
        with self._lock:
            self._closed = True
        for informer in self._informers.values():
            informer.close()
