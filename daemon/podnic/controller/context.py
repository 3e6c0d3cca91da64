"""What a duty works with during one spell of leadership."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from podnic.controller.guarded_store import GuardedStore
from podnic.model.base import Resource
from podnic.model.errors import TryAgain
from podnic.store.events import Recorder
from podnic.store.mirror import Mirror
from podnic.store.protocol import R, Store, Unavailable

COMPONENT = "podnic-controller"

_SYNC_SECONDS = 60.0


class NotLeading(TryAgain):
    """Another controller may lead by now, so this one must not write."""


class Duty(Protocol):
    """Work that only the leader does. A new leadership makes new duties: none starts twice."""

    def start(self) -> None:
        """Returns once the work goes on in the background."""

    def stop(self) -> None:
        """Also after a `start` that failed or never came."""


class Context:
    def __init__(self, store: Store, leading: Callable[[], bool] = lambda: True) -> None:
        """`leading` says whether a write that begins now will end within the leadership."""
        self._leading = leading
        self._closed = False
        self._mirrors: dict[type[Resource], Mirror[Any]] = {}
        self._lock = threading.Lock()
        self._guarded = GuardedStore(store, self.check_leadership)
        self.store: Store = self._guarded
        self.events = Recorder(self.store, COMPONENT)

    def check_leadership(self) -> None:
        """Call this just before any write that does not go through `store`."""
        if self._closed or not self._leading():
            raise NotLeading("this controller no longer leads; the next leader will do the work")

    def is_writing(self) -> bool:
        return self._guarded.writes_in_flight > 0

    def mirror(self, kind: type[R]) -> Mirror[R]:
        """All objects of a kind, shared between duties. The first call waits for the first list."""
        with self._lock:
            if kind not in self._mirrors:
                self.check_leadership()
                self._mirrors[kind] = Mirror(self.store, kind)
            mirror = self._mirrors[kind]
        for _ in range(int(_SYNC_SECONDS * 10)):
            if mirror.synced.wait(0.1):
                return mirror
            self.check_leadership()
        raise Unavailable(f"cannot list {kind.PLURAL}; check the store and the controller's role")

    def close(self) -> None:
        """End the watches and refuse all further writes. The store stays open."""
        self.events.close()
        with self._lock:
            self._closed = True
        for mirror in self._mirrors.values():
            mirror.close()
