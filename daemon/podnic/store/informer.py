"""In-memory copies of objects that a watch keeps current, and indexes on them."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic

from podnic.model.base import Key
from podnic.store.protocol import (
    EVERYTHING,
    Change,
    Changed,
    R,
    Selector,
    Snapshot,
    Store,
    Subscription,
)

log = logging.getLogger(__name__)

Listener = Callable[[R | None, R | None], None]
"""Gets the old and the new version, None for absent. It must not block."""


class Informer(Generic[R]):
    """May lag behind the store, so a miss here proves nothing: confirm it with `Store.get`."""

    def __init__(
        self,
        store: Store,
        kind: type[R],
        selector: Selector = EVERYTHING,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_change` is called after the listeners, and also for a first list that is empty."""
        self._on_change = on_change
        self.synced = threading.Event()
        self._items: dict[Key, R] = {}
        self._listeners: list[Listener[R]] = []
        self._lock = threading.RLock()
        self._subscription = store.watch(kind, self._apply, selector)

    def get(self, name: str, namespace: str = "") -> R | None:
        return self._items.get(Key(namespace, name))

    def items(self) -> list[R]:
        return list(self._items.values())

    def listen(self, listener: Listener[R]) -> None:
        """Report what is already here as new, then every change."""
        with self._lock:
            self._listeners.append(listener)
            for item in self.items():
                listener(None, item)

    def close(self) -> None:
        self._subscription.close()

    def _apply(self, change: Change[R]) -> None:
        with self._lock:
            if isinstance(change, Snapshot):
                current = {item.key: item for item in change.items}
                for key in [*current, *(self._items.keys() - current.keys())]:
                    self._set(key, current.get(key))
                self.synced.set()
            else:
                self._set(change.item.key, change.item if isinstance(change, Changed) else None)
        self._on_change()

    def _set(self, key: Key, new: R | None) -> None:
        old = self._items.get(key)
        if new is None:
            self._items.pop(key, None)
        else:
            self._items[key] = new
        if old != new:
            for listener in self._listeners:
                listener(old, new)


class SharedWatch(Generic[R]):
    """One watch for any number of subscribers. It runs for as long as there is one."""

    def __init__(self, start: Callable[[Callable[[Change[R]], None]], Subscription]) -> None:
        self._start = start
        self._lock = threading.RLock()
        self._watch: Subscription | None = None
        self._items: dict[Key, R] | None = None
        self._subscribers: dict[Subscription, Callable[[Change[R]], None]] = {}
        self._generation = 0

    def subscribe(self, on_change: Callable[[Change[R]], None]) -> Subscription:
        subscription = ExitStack()
        subscription.callback(self._leave, subscription)
        with self._lock:
            self._subscribers[subscription] = on_change
            if self._items is not None:
                on_change(Snapshot(list(self._items.values())))
            self._watch = self._watch or self._start(partial(self._pass_on, self._generation))
        return subscription

    def _leave(self, subscription: Subscription) -> None:
        with self._lock:
            del self._subscribers[subscription]
            if self._subscribers or self._watch is None:
                return
            watch, self._watch, self._items = self._watch, None, None
            self._generation += 1
        watch.close()

    def _pass_on(self, generation: int, change: Change[R]) -> None:
        with self._lock:
            if generation != self._generation:
                return
            if isinstance(change, Snapshot):
                self._items = {item.key: item for item in change.items}
            elif self._items is not None and isinstance(change, Changed):
                self._items[change.item.key] = change.item
            elif self._items is not None:
                self._items.pop(change.item.key, None)
            for on_change in list(self._subscribers.values()):
                try:
                    on_change(change)
                except Exception:
                    log.exception("a watcher failed")


class Index(Generic[R]):
    """Up to date by the time that the informer's later listeners hear of a change."""

    def __init__(self, informer: Informer[R], terms_of: Callable[[R], Iterable[Hashable]]) -> None:
        self._terms_of = terms_of
        self._filed: dict[Hashable, dict[Key, R]] = {}
        self._lock = threading.Lock()
        informer.listen(self._refile)

    def __getitem__(self, term: Hashable) -> list[R]:
        with self._lock:
            return list(self._filed.get(term, {}).values())

    def terms(self) -> list[Any]:
        with self._lock:
            return list(self._filed)

    def count(self, term: Hashable) -> int:
        with self._lock:
            return len(self._filed.get(term, ()))

    def _refile(self, old: R | None, new: R | None) -> None:
        with self._lock:
            if old:
                for term in set(self._terms_of(old)):
                    del self._filed[term][old.key]
                    if not self._filed[term]:
                        del self._filed[term]
            if new:
                for term in self._terms_of(new):
                    self._filed.setdefault(term, {})[new.key] = new
