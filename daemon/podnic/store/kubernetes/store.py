"""The store protocol as requests to the API server, in plain JSON."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self
from weakref import WeakSet

from podnic.model.base import API_VERSION, Key, Resource
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.kinds import USER_KINDS
from podnic.store.informer import SharedWatch
from podnic.store.kubernetes import listing, paths
from podnic.store.kubernetes.replies import Reply
from podnic.store.kubernetes.spelling import respelled
from podnic.store.kubernetes.transport import Request, Timeouts, Transport
from podnic.store.kubernetes.watch import Watch
from podnic.store.protocol import (
    EVERYTHING,
    Change,
    Conflict,
    EvictionRefused,
    R,
    Refused,
    Selector,
    Subscription,
)
from podnic.store.urls import Access

_SERVER_OWNED = ("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")


class KubernetesStore:
    """Every write is durable: etcd has no cheaper kind."""

    url = "kubernetes"
    has_cluster = True

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._watches: WeakSet[Watch[Any]] = WeakSet()
        self._shared: dict[type, SharedWatch[Any]] = {
            kind: SharedWatch(partial(self._watch, kind, EVERYTHING)) for kind in (Pod, Node)
        }
        """However many ask for all of these, they are in memory once."""
        self._written: dict[type, int] = {}
        """The version of this client's last write of each kind, which a cached list must show."""

    @classmethod
    def connect(
        cls, kubeconfig: str | Access | None = None, timeouts: Timeouts | None = None
    ) -> Self:
        """Reads the configuration, and sends nothing yet."""
        return cls(Transport(kubeconfig, timeouts or Timeouts()))

    def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        key = Key(namespace, name)
        if not paths.can_exist(kind, key):
            return None
        reply = self.transport.call(Request("GET", paths.single(kind, key)))
        return None if reply.says_absent(kind, name) else reply.parse(kind, key)

    def list(
        self, kind: type[R], selector: Selector = EVERYTHING, *, stale_ok: bool = False
    ) -> list[R]:
        written = self._written.get(kind, 0)
        found = listing.read(self.transport, kind, selector, stale_ok, written)
        if written and int(found.version) < written:
            self._written.pop(kind, None)  # The store was restored.
        return found.items

    def create(self, item: R, *, durable: bool = True) -> R:
        body = item.to_wire()
        body.pop("status", None)
        for key in _SERVER_OWNED:
            body["metadata"].pop(key, None)
        path = paths.collection(type(item), item.namespace)
        return self._noted(self._write("POST", item, path, body).parse(type(item), item.key))

    def update(self, item: R, *, durable: bool = True) -> R:
        body = item.to_wire()
        if type(item) in USER_KINDS and not item.deleting:
            # Should this read be of another version than the item's, the write is refused.
            stored = self.transport.call(Request("GET", _path(item)))
            body = respelled(body, stored.parse(type(item), item.key).to_wire(), stored.document)
        return self._swap(item, _path(item), body)

    def update_status(self, item: R, *, durable: bool = True) -> R:
        return self._swap(item, f"{_path(item)}/status", item.to_wire())

    def delete(self, item: R, *, same_version: bool = False, durable: bool = True) -> R | None:
        reply = self._delete(item, {"preconditions": _identity(item, same_version)})
        remains = reply.ok and reply.document.get("metadata", {}).get("finalizers")
        return reply.parse(type(item), item.key) if remains else None

    def force_delete(self, pod: Pod) -> None:
        self._delete(pod, {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": 0})

    def set_condition(self, pod: Pod, condition: Mapping[str, str]) -> None:
        body = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        request = Request("PATCH", f"{_path(pod)}/status", {}, body, "strategic-merge-patch")
        self.transport.call(request).parse(Pod, pod.key)

    def patch(self, item: R, changes: Mapping[str, Any], *, same_version: bool = False) -> R:
        """Changes to the status alone go to the status subresource."""
        path = _path(item) + ("/status" if changes.keys() == {"status"} else "")
        metadata = {**changes.get("metadata", {}), **_identity(item, same_version)}
        reply = self._write("PATCH", item, path, {**changes, "metadata": metadata})
        return reply.parse(type(item), item.key)

    def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] * dry_run},
        }
        reply = self._write("POST", pod, f"{_path(pod)}/eviction", body)
        if reply.blames_budget:
            raise EvictionRefused(f"pod {pod.key} cannot be evicted now: {reply.detail}")
        if not reply.ok:
            raise reply.error(Pod, pod.key)

    def watch(
        self, kind: type[R], on_change: Callable[[Change[R]], None], selector: Selector = EVERYTHING
    ) -> Subscription:
        if kind in self._shared and selector == EVERYTHING:
            return self._shared[kind].subscribe(on_change)
        return self._watch(kind, selector, on_change)

    def watch_in_pages(
        self, kind: type[R], on_change: Callable[[Change[R]], None], selector: Selector
    ) -> Subscription:
        return self._watch(kind, selector, on_change, in_pages=True)

    def _watch(
        self,
        kind: type[R],
        selector: Selector,
        on_change: Callable[[Change[R]], None],
        in_pages: bool = False,
    ) -> Subscription:
        watch = Watch(self.transport, kind, selector, on_change, in_pages=in_pages)
        self._watches.add(watch)
        return watch

    def close(self) -> None:
        for watch in tuple(self._watches):
            watch.close()
        self.transport.close()

    def _delete(self, item: Resource, options: Mapping[str, Any]) -> Reply:
        reply = self._write("DELETE", item, _path(item), options)
        if not reply.ok and not reply.says_absent(type(item), item.name):
            raise reply.error(type(item), item.key)
        return reply

    def _noted(self, stored: R) -> R:
        kind, version = type(stored), int(stored.metadata.resource_version)
        self._written[kind] = max(version, self._written.get(kind, 0))
        return stored

    def _swap(self, item: R, path: str, body: Mapping[str, Any]) -> R:
        if not (item.uid and item.metadata.resource_version):
            # The server would take that as leave to overwrite whatever is there.
            raise Conflict(
                f"{item.KIND} {item.key} was not read from the store", fix="read it first"
            )
        return self._noted(self._write("PUT", item, path, body).parse(type(item), item.key))

    def _write(self, method: str, item: Resource, path: str, body: Mapping[str, Any]) -> Reply:
        if not paths.can_exist(type(item), item.key):
            raise Refused(f"{item.KIND} {str(item.key)!r} needs a valid name, or a namespace")
        # The server gives up when we do, which narrows the time in which a lost write can land.
        query = {"timeout": f"{self.transport.timeouts.request}s"}
        if item.API_VERSION == API_VERSION and method != "DELETE":
            query["fieldValidation"] = "Strict"  # Or an old CRD would drop new fields in silence.
        return self.transport.call(Request(method, path, query, body))


def _path(item: Resource) -> str:
    return paths.single(type(item), item.key)


def _identity(item: Resource, with_version: bool) -> dict[str, str]:
    version = {"resourceVersion": item.metadata.resource_version} if with_version else {}
    return {"uid": item.uid, **version}
