"""How a short-lived command uses the store."""

import difflib
import logging
from contextlib import closing
from typing import Any, cast

from podnic.cli import terminal
from podnic.model.base import Key, Resource
from podnic.model.errors import InvalidRequest
from podnic.model.objects.claim import NICClaim
from podnic.store import unreadable
from podnic.store.protocol import (
    ClusterStore,
    Refused,
    Store,
    Unavailable,
    Unreadable,
    left_out,
    require_cluster,
)
from podnic.store.protocol import T as T
from podnic.store.protocol import despite_conflicts as despite_conflicts
from podnic.store.urls import open_store, sqlite_path


class _Telling:
    """A store that tells the user of each object that a list left out."""

    def __init__(self, store: Store) -> None:
        self.faults: set[str] = set()
        self._store = store
        unreadable.log.handlers = [logging.NullHandler()]  # Or each would be printed twice.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def list(self, *arguments: Any, **options: Any) -> Any:
        found = self._store.list(*arguments, **options)
        for fault in map(str, left_out(found)):
            if fault not in self.faults:
                self.faults.add(fault)
                terminal.complain(fault)
        return found


def any_store(url: str) -> closing[Store]:
    return closing(cast(Store, _Telling(open_store(url))))


def fail_if_incomplete(store: Store) -> None:
    """For a command whose answer must cover every object."""
    if isinstance(store, _Telling) and store.faults:
        raise Unreadable(
            f"this result is incomplete: it leaves out the {len(store.faults)} unreadable "
            "object(s) above, whose addresses may be in use"
        )


def existing_store(url: str) -> closing[Store]:
    """A mistyped directory must not look like an empty store, nor be created by looking."""
    path = sqlite_path(url)
    if path and not path.parent.is_dir():
        raise Unavailable(
            f"there is no store at sqlite:{path}", fix="check --store, or begin with `podnic apply`"
        )
    return any_store(url)


def cluster_store(url: str, purpose: str) -> closing[ClusterStore]:
    """Refuses a SQLite URL without creating its file."""
    if sqlite_path(url):
        raise InvalidRequest(f"{purpose} needs Kubernetes", fix="pass --store kubernetes")
    return closing(require_cluster(cast(Store, _Telling(open_store(url))), purpose))


def key_of(kind: type[Resource], name: str, namespace: str) -> Key:
    """Also reads namespace/name, as podnic's messages print it."""
    if not kind.NAMESPACED:
        return Key("", name)
    given, _, bare = name.rpartition("/")
    return Key(given or namespace, bare)


def claim_key(name: str, namespace: str) -> Key:
    """Also reads claim/namespace/name, as `podnic get -o name` prints it."""
    return key_of(
        NICClaim, name.removeprefix("claim/") if name.count("/") == 2 else name, namespace
    )


def not_found(store: Store, kind: type[Resource], key: Key) -> InvalidRequest:
    try:
        keys = [item.key for item in store.list(kind)]
    except Refused:
        keys = []
    neighbours = [other.name for other in keys if other.namespace == key.namespace]
    if elsewhere := next((other for other in keys if other.name == key.name), None):
        fix = f"it is in another namespace, so write {elsewhere}, or pass -n {elsewhere.namespace}"
    elif near := difflib.get_close_matches(key.name, neighbours, n=1):
        fix = f"did you mean {near[0]}?"
    else:
        fix = f"see `podnic get {kind.PLURAL}{' -A' if kind.NAMESPACED else ''}`"
    return InvalidRequest(f"{kind.KIND} {key} not found in {store.url}", fix=fix)
