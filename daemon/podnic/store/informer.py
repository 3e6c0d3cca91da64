"""In-memory copies of objects that a watch keeps current, and indexes on them."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, Generic

from podnic.model.base import Key, Resource
from podnic.store.protocol import (
    EVERYTHING,
    Change,
    Changed,
    PagingStore,
    R,
    Selector,
    Snapshot,
    Store,
    Subscription,
)

log = logging.getLogger(__name__)

Listener = Callable[[R | None, R | None], None]
"""Gets the old and the new version, None for absent. It must not block."""
TermsOf = Callable[[R], Iterable[Hashable]]

_KEPT_PARSED = 2048


@lru_cache(maxsize=_KEPT_PARSED)
def _parsed(kind: type[Resource], packed: bytes) -> Any:
    return kind.model_validate_json(packed)


class Informer(Generic[R]):
    """May lag behind the store, so a miss here proves nothing: confirm it with `Store.get`."""

    def __init__(
        self,
        store: Store,
        kind: type[R],
        selector: Selector = EVERYTHING,
        on_change: Callable[[], None] = lambda: None,
        *,
        packed: bool = False,
    ) -> None:
        """`on_change` is called after the listeners, and also for a first list that is empty.

        `packed` keeps each object as JSON, which is a tenth of the size, and parses it on demand.
        """
        self._kind, self._on_change, self.is_packed = kind, on_change, packed
        self.synced = threading.Event()
        self._items: dict[Key, R | bytes] = {}
        self._unlisted: set[Key] = set()
        self._indexes: dict[object, Index[R]] = {}
        self._listeners: tuple[Listener[R], ...] = ()
        self._lock = threading.RLock()
        if packed and isinstance(store, PagingStore):
            self._subscription = store.watch_in_pages(kind, self._apply, selector)
        else:
            self._subscription = store.watch(kind, self._apply, selector)

    def get(self, name: str, namespace: str = "") -> R | None:
        stored = self._items.get(Key(namespace, name))
        return None if stored is None else self.unpack(stored)

    def items(self) -> list[R]:
        return list(map(self.unpack, list(self._items.values())))

    def unpack(self, stored: R | bytes) -> R:
        item: R = _parsed(self._kind, stored) if isinstance(stored, bytes) else stored
        return item

    def listen(self, listener: Listener[R]) -> None:
        """Report what is already here as new, then every change."""
        with self._lock:
            self.follow(listener)
            for item in self.in_turn():
                tell([listener], None, item)

    def follow(self, listener: Listener[R]) -> Subscription:
        """Report only changes, until the result is closed."""
        with self._lock:
            self._listeners += (listener,)
        following = ExitStack()
        following.callback(self._unfollow, listener)
        return following

    def in_turn(self) -> Iterator[R]:
        """Like `items`, but each is parsed only when its turn comes."""
        return filter(None, (self.get(key.name, key.namespace) for key in list(self._items)))

    def index(self, terms_of: TermsOf[R]) -> "Index[R]":
        """Made once for all who ask, so `terms_of` must depend on nothing but the object."""
        with self._lock:
            return self._indexes.get(terms_of.__code__) or Index(self, terms_of, shared=True)

    def attach(self, index: "Index[R]", name: object) -> None:
        with self._lock:
            self._indexes[name] = index
            for key, stored in self._items.items():
                index.refile(key, None, self.unpack(stored), stored)

    def close(self) -> None:
        self._subscription.close()

    def _unfollow(self, listener: Listener[R]) -> None:
        with self._lock:
            self._listeners = tuple(each for each in self._listeners if each is not listener)

    def _apply(self, change: Change[R]) -> None:
        with self._lock:
            if isinstance(change, Snapshot):
                self._apply_page(change)
            else:
                self._set(change.item.key, change.item if isinstance(change, Changed) else None)
        self._on_change()

    def _apply_page(self, page: Snapshot[R]) -> None:
        if page.is_first:
            self._unlisted = set(self._items)
        for item in page.items:
            self._unlisted.discard(key := item.key)
            self._set(key, item)
        if page.is_last:
            gone, self._unlisted = self._unlisted, set()
            for key in gone:
                self._set(key, None)
            self.synced.set()

    def _set(self, key: Key, new: R | None) -> None:
        before = self._items.get(key)
        stored = _pack(new) if new and self.is_packed else new
        if stored == before:
            return
        if stored is None:
            del self._items[key]
        else:
            self._items[key] = stored
        old = None if before is None else self.unpack(before)
        for index in self._indexes.values():
            index.refile(key, old, new, stored)
        tell(self._listeners, old, new)


def tell(listeners: Iterable[Listener[R]], old: R | None, new: R | None) -> None:
    """One that fails must not keep this change, or the rest of a list, from the others."""
    for listener in listeners:
        try:
            listener(old, new)
        except Exception:
            log.exception("a watcher failed")


def _pack(item: Resource) -> bytes:
    return item.__pydantic_serializer__.to_json(item, by_alias=True, exclude_unset=True)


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
    """Up to date by the time that the informer's listeners hear of a change."""

    def __init__(
        self, informer: Informer[R], terms_of: TermsOf[R], *, shared: bool = False
    ) -> None:
        self._terms_of, self._unpack = terms_of, informer.unpack
        self._filed: dict[Hashable, Any] = {}
        """Most terms have one object, which stands there bare. Several are in a dict by key."""
        self._lock = threading.Lock()
        informer.attach(self, terms_of.__code__ if shared else self)

    def __getitem__(self, term: Hashable) -> list[R]:
        with self._lock:
            found = self._filed.get(term, {})
            stored = list(found.values()) if isinstance(found, dict) else [found]
        return list(map(self._unpack, stored))

    def keys(self, term: Hashable) -> list[Key]:
        """Cheaper than the objects, if there are many."""
        with self._lock:
            found = self._filed.get(term, {})
            return list(found) if isinstance(found, dict) else [self._unpack(found).key]

    def terms(self) -> list[Any]:
        with self._lock:
            return list(self._filed)

    def count(self, term: Hashable) -> int:
        with self._lock:
            found = self._filed.get(term, {})
            return len(found) if isinstance(found, dict) else 1

    def refile(self, key: Key, old: R | None, new: R | None, stored: R | bytes | None) -> None:
        before = set(self._terms_of(old)) if old else set()
        after, filed = set(self._terms_of(new)) if new else set(), self._filed
        with self._lock:
            for term in before - after:
                if isinstance(found := filed[term], dict) and len(found) > 1:
                    del found[key]
                else:
                    del filed[term]
            for term in after:
                if isinstance(found := filed.get(term), dict):
                    found[key] = stored
                elif found is None or term in before:
                    filed[term] = stored
                else:
                    filed[term] = {self._unpack(found).key: found, key: stored}
