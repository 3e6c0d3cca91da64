"""How a short-lived command uses the store."""

import difflib
from contextlib import closing

from podnic.model.base import Key, Resource
from podnic.model.errors import InvalidRequest
from podnic.store.protocol import (
    ClusterStore,
    Refused,
    Store,
    Unavailable,
    require_cluster,
)
from podnic.store.retries import T as T
from podnic.store.retries import despite_conflicts as despite_conflicts
from podnic.store.urls import open_store, sqlite_path


def existing_store(url: str) -> closing[Store]:
    """A mistyped directory must not look like an empty store, nor be created by looking."""
    path = sqlite_path(url)
    if path and not path.parent.is_dir():
        raise Unavailable(
            f"there is no store at sqlite:{path}; check --store, or begin with `podnic apply`"
        )
    return closing(open_store(url))


def cluster_store(url: str, purpose: str) -> closing[ClusterStore]:
    """Refuses a SQLite URL without creating its file."""
    if sqlite_path(url):
        raise InvalidRequest(f"{purpose} needs Kubernetes; pass --store kubernetes")
    return closing(require_cluster(open_store(url), purpose))


def key_of(kind: type[Resource], name: str, namespace: str) -> Key:
    """Also reads namespace/name, as podnic's messages print it."""
    if not kind.NAMESPACED:
        return Key("", name)
    given, _, bare = name.rpartition("/")
    return Key(given or namespace, bare)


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
    return InvalidRequest(f"{kind.KIND} {key} not found in {store.url}; {fix}")
