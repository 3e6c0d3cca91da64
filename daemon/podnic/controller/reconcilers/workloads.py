"""Whether a workload and its pods are gone. It is known by name, so a reinstall is the same one."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from podnic.model.base import Resource
from podnic.model.kube.pod import Pod
from podnic.model.kube.workloads import WORKLOAD_KINDS
from podnic.model.objects.claim import NICClaim
from podnic.store.informer import Informer
from podnic.store.protocol import Selector, Store


class WorkloadName(NamedTuple):
    namespace: str
    kind: str
    name: str


def workload_of(claim: NICClaim) -> WorkloadName | None:
    workload = claim.spec.workload
    return WorkloadName(claim.namespace, workload.kind, workload.name) if workload else None


def _parts_of(pod: Pod) -> list[WorkloadName]:
    """A pod keeps its workload alive, and is one itself."""
    if pod.finished:
        return []
    workload = pod.workload
    names = {(workload.kind, workload.name), (Pod.KIND, pod.name)}
    return [WorkloadName(pod.namespace, *each) for each in names]


def _owner_of(pod: Pod) -> list[WorkloadName]:
    return [each for each in _parts_of(pod) if each.kind != Pod.KIND]


class Workloads:
    def __init__(
        self, store: Store, pods: Informer[Pod], on_change: Callable[[WorkloadName], None]
    ) -> None:
        self._store = store
        self._on_change = on_change
        self._pods, self._by_workload = pods, pods.index(_owner_of)
        self._informers: dict[type[Resource], Informer[Any]] = {}
        self._lock = threading.Lock()
        pods.follow(self._on_pod)

    def is_watched_alive(self, workload: WorkloadName) -> bool:
        """If so, `on_change` will hear of its end."""
        if self._count_pods(workload):
            return True
        kind = WORKLOAD_KINDS[workload.kind]
        return kind is not Pod and bool(self._informer(kind).get(workload.name, workload.namespace))

    def exists(self, workload: WorkloadName) -> bool:
        """By a fresh read. Raises Refused if the controller may not read its kind."""
        found = self._store.get(WORKLOAD_KINDS[workload.kind], workload.name, workload.namespace)
        return found is not None and not (isinstance(found, Pod) and found.finished)

    def has_pods(self, workload: WorkloadName) -> bool:
        """By a fresh read of the whole namespace, so ask only before the last step."""
        pods = self._store.list(Pod, Selector(namespace=workload.namespace))
        return any(workload in _parts_of(pod) for pod in pods)

    def close(self) -> None:
        with self._lock:
            for informer in self._informers.values():
                informer.close()

    def _count_pods(self, workload: WorkloadName) -> int:
        if workload.kind != Pod.KIND:
            return self._by_workload.count(workload)
        pod = self._pods.get(workload.name, workload.namespace)
        return int(pod is not None and not pod.finished)

    def _informer(self, kind: type[Resource]) -> Informer[Any]:
        """A kind is watched only once a claim follows it, and nothing waits for that watch."""
        with self._lock:
            if kind not in self._informers:
                informer = self._informers[kind] = Informer(self._store, kind)
                informer.listen(self._on_workload)
            return self._informers[kind]

    def _on_workload(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new) and (item := old or new):
            self._on_change(WorkloadName(item.namespace, item.KIND, item.name))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = (set(_parts_of(pod)) if pod else set() for pod in (old, new))
        replaced = old and new and old.uid != new.uid
        for workload in before | after if replaced else before ^ after:
            # Only the first and the last pod matter, or n pods would wake n claims n times.
            if self._count_pods(workload) <= 1:
                self._on_change(workload)
