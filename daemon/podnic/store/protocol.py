"""The contract that both backends keep. It is the Kubernetes API's, cut down."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, cast, runtime_checkable

from podnic.model.base import Resource
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.kube.pod import Pod

R = TypeVar("R", bound=Resource)


class Conflict(TryAgain):
    """Somebody else wrote first, and this write did not happen. Read again and decide again."""


class AlreadyExists(Conflict):
    pass


class Gone(Conflict):
    """The object to update no longer exists."""


class Unavailable(TryAgain):
    """No answer. A write may have happened or may still happen: read again, never undo it."""


class Refused(PodnicError):
    """The store will not do this: no permission, a missing CRD, or an invalid object."""

    cni_code = 7


class NotServed(Refused):
    """The cluster has no such kind: its CRD is not installed."""


class Unreadable(Refused):
    """The object exists, but is damaged or from a later release. Whatever it has stays taken."""


class Listed(list[R]):
    """What `Store.list` found, with a fault for each object that it had to leave out."""

    def __init__(self) -> None:
        self.unreadable: list[Unreadable] = []


def left_out(found: list[R]) -> list[Unreadable]:
    return found.unreadable if isinstance(found, Listed) else []


def complete(found: list[R]) -> list[R]:
    """For a list that must prove that something is unused. Raises Unreadable if it cannot."""
    for fault in left_out(found):
        raise fault
    return found


@dataclass(frozen=True)
class Selector:
    namespace: str = ""
    """Empty for all."""
    labels: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, str] = field(default_factory=dict)
    """Wire paths: metadata.name, and what the kind declares as selectable."""
    among: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Labels that must have one of these values."""


EVERYTHING = Selector()


@dataclass(frozen=True)
class Snapshot(Generic[R]):
    """All matching objects. Comes first, and again whenever the watch lost its place."""

    items: list[R]
    is_first: bool = True
    is_last: bool = True
    """Only `watch_in_pages` cuts one up. A first page may come again before the last has."""


@dataclass(frozen=True)
class Changed(Generic[R]):
    item: R


@dataclass(frozen=True)
class Removed(Generic[R]):
    """Deleted, or no longer matching the selector."""

    item: R


Change = Snapshot[R] | Changed[R] | Removed[R]


class Subscription(Protocol):
    def close(self) -> None: ...


class Store(Protocol):
    """Safe to call from any thread. Every call has a deadline, and then raises Unavailable.

    A write returns the object as stored. With `durable=False` it may be lost to a power cut,
    though never to a crash of the process.
    """

    @property
    def url(self) -> str:
        """As given to --store."""

    @property
    def has_cluster(self) -> bool:
        """Whether pods, nodes and namespaces can be read. If not, their absence means nothing."""

    def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        """A fresh read: it shows every write that had finished when it began."""

    def list(
        self, kind: type[R], selector: Selector = EVERYTHING, *, stale_ok: bool = False
    ) -> list[R]:
        """Sorted by key. An object that cannot be parsed is logged and left out: see `Listed`.

        With `stale_ok` it may lack the latest writes of others. On an old etcd, the API server
        answers any other list by decoding every object of the kind, whatever the selector.
        """

    def create(self, item: R, *, durable: bool = True) -> R:
        """Assigns a new UID and drops any status. Raises AlreadyExists."""

    def update(self, item: R, *, durable: bool = True) -> R:
        """Swap metadata and spec if UID and version are still the item's, or raise Conflict.

        Removing the last finalizer of an object that is being deleted removes the object.
        """

    def update_status(self, item: R, *, durable: bool = True) -> R:
        """Like `update`, for the status alone."""

    def delete(self, item: R, *, same_version: bool = False, durable: bool = True) -> R | None:
        """Raises Conflict if the UID, or on request the version, differs. Absent is success.

        An object with finalizers only gets a deletion timestamp. A store may return it so.
        """

    def watch(
        self, kind: type[R], on_change: Callable[[Change[R]], None], selector: Selector = EVERYTHING
    ) -> Subscription:
        """Returns at once, and calls back in order from another thread, outlasting any outage.

        Quick successive changes of an object may arrive as one. The callback must not block.
        """

    def close(self) -> None: ...


@runtime_checkable
class CountingStore(Store, Protocol):
    def count(self, kind: type[Resource], prefix: str) -> int:
        """How many cluster-scoped objects have a name that starts so. Far cheaper than a list."""


@runtime_checkable
class PagingStore(Store, Protocol):
    def watch_in_pages(
        self, kind: type[R], on_change: Callable[[Change[R]], None], selector: Selector
    ) -> Subscription:
        """Like `watch`, but a snapshot is never in memory whole."""


class EvictionRefused(TryAgain):
    """A disruption budget does not allow the eviction now."""


class ClusterStore(Store, Protocol):
    """What a store with `has_cluster` can also do, to objects that podnic reads only in part."""

    def patch(self, item: R, changes: Mapping[str, Any], *, same_version: bool = False) -> R:
        """Apply a JSON merge patch. Raises Conflict if the UID, or the version, differs."""

    def set_condition(self, pod: Pod, condition: Mapping[str, str]) -> None:
        """For this UID only. Its other conditions stay as they are."""

    def force_delete(self, pod: Pod) -> None:
        """This UID only, with no wait for its kubelet. Absent is success."""

    def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        """Through the Eviction API, for this UID only. Raises EvictionRefused or Conflict."""


def require_cluster(store: Store, purpose: str) -> ClusterStore:
    if not store.has_cluster:
        raise InvalidRequest(f"{purpose} needs Kubernetes", fix="pass --store kubernetes")
    return cast(ClusterStore, store)


T = TypeVar("T")

_ATTEMPTS = 10


def despite_conflicts(attempt: Callable[[], T]) -> T:
    """`attempt` must read afresh what it writes."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(Conflict):
            return attempt()
    return attempt()
