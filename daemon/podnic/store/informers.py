"""A process's informers of whole kinds. They outlast a term, so that a standby is warm."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from podnic.model.kube.pod import Pod
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.store.informer import Informer, Listener, tell
from podnic.store.protocol import R, Store, Subscription

_PACKED = (Pod, NICClaim, Allocation)
"""There is one of each for every pod."""
_GATHER_SECONDS = 0.05

_T = TypeVar("_T")


class Informers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._informers: dict[type, Informer[Any]] = {}
        self._derived: dict[object, Any] = {}
        self._lock = threading.RLock()

    def __call__(self, kind: type[R], /) -> Informer[R]:
        """It fills in the background."""
        with self._lock:
            if kind not in self._informers:
                packed = kind in _PACKED and self._store.has_cluster
                self._informers[kind] = Informer(self._store, kind, packed=packed)
            return self._informers[kind]

    def derived(self, make: Callable[["Informers"], _T]) -> _T:
        """The process's only one."""
        with self._lock:
            if make not in self._derived:
                self._derived[make] = make(self)
            found: _T = self._derived[make]
            return found

    def close(self) -> None:
        for informer in list(self._informers.values()):
            informer.close()


class Loan(Informer[R]):
    """A shared informer, with listeners that last only until it is given back.

    A packed one reports what it already has in the background, so a new leader acts meanwhile.
    """

    def __init__(self, lent: Informer[R]) -> None:
        self.__dict__ |= lent.__dict__  # The objects, the indexes and the lock are the same ones.
        self._lent = lent
        self._followed = ExitStack()
        self._given_back = threading.Event()
        self._behind: list[Listener[R]] = []

    def listen(self, listener: Listener[R]) -> None:
        if not self.is_packed:
            super().listen(listener)
            return
        with self._lock:
            self.follow(listener)
            self._behind.append(listener)
            if len(self._behind) == 1:
                threading.Thread(target=self._catch_up, name="catching-up", daemon=True).start()

    def follow(self, listener: Listener[R]) -> Subscription:
        with self._lock:
            following = self._lent.follow(listener)
            self._followed.callback(following.close)
            if self._given_back.is_set():
                self._followed.close()
            return following

    def give_back(self) -> None:
        self._given_back.set()
        with self._lock:
            self._followed.close()

    def _catch_up(self) -> None:
        """Listeners come in groups, and a group needs each object parsed only once."""
        self._given_back.wait(_GATHER_SECONDS)
        with self._lock:
            listeners, self._behind = self._behind, []
        for key in list(self._items):
            with self._lock:
                if self._given_back.is_set():
                    return
                if item := self.get(key.name, key.namespace):
                    tell(listeners, None, item)
