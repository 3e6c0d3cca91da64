"""A store that asks permission just before each write."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from podnic.model.kube.pod import Pod
from podnic.store.protocol import (
    EVERYTHING,
    Change,
    R,
    Selector,
    Store,
    Subscription,
    require_cluster,
)


class GuardedStore:
    def __init__(self, store: Store, check: Callable[[], None]) -> None:
        """`check` raises if the write must not begin."""
        self._store = store
        self._check = check
        self._lock = threading.Lock()
        self.writes_in_flight = 0

    @property
    def url(self) -> str:
        return self._store.url

    @property
    def has_cluster(self) -> bool:
        return self._store.has_cluster

    def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        return self._store.get(kind, name, namespace)

    def list(
        self, kind: type[R], selector: Selector = EVERYTHING, *, stale_ok: bool = False
    ) -> list[R]:
        return self._store.list(kind, selector, stale_ok=stale_ok)

    def watch(
        self, kind: type[R], on_change: Callable[[Change[R]], None], selector: Selector = EVERYTHING
    ) -> Subscription:
        return self._store.watch(kind, on_change, selector)

    def create(self, item: R, *, durable: bool = True) -> R:
        with self._permission():
            return self._store.create(item, durable=durable)

    def update(self, item: R, *, durable: bool = True) -> R:
        with self._permission():
            return self._store.update(item, durable=durable)

    def update_status(self, item: R, *, durable: bool = True) -> R:
        with self._permission():
            return self._store.update_status(item, durable=durable)

    def delete(self, item: R, *, same_version: bool = False, durable: bool = True) -> R | None:
        with self._permission():
            return self._store.delete(item, same_version=same_version, durable=durable)

    def patch(self, item: R, changes: Mapping[str, Any], *, same_version: bool = False) -> R:
        with self._permission():
            cluster = require_cluster(self._store, f"patching a {item.KIND}")
            return cluster.patch(item, changes, same_version=same_version)

    def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        with self._permission():
            require_cluster(self._store, "evicting a pod").evict(pod, dry_run=dry_run)

    def set_condition(self, pod: Pod, condition: Mapping[str, str]) -> None:
        with self._permission():
            require_cluster(self._store, "marking a pod").set_condition(pod, condition)

    def force_delete(self, pod: Pod) -> None:
        with self._permission():
            require_cluster(self._store, "deleting a pod").force_delete(pod)

    def close(self) -> None:
        """The store is its opener's to close."""

    @contextmanager
    def _permission(self) -> Iterator[None]:
        with self._lock:
            self._check()
            self.writes_in_flight += 1
        try:
            yield
        finally:
            with self._lock:
                self.writes_in_flight -= 1
