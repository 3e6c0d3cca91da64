"""Who asks for an address: one interface of one pod."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Protocol, cast

from podnic.ipam.selection import network_request
from podnic.ipam.selection.network_request import NetworkRequest, Setting
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Metadata
from podnic.model.kube.core import Namespace, Node
from podnic.model.kube.pod import Pod
from podnic.store.protocol import R, Refused, Store

DEFAULT_NETWORK = "podnic"


class Reader(Protocol):
    def __call__(self, kind: type[R], name: str, namespace: str, /) -> R | None: ...


@dataclass(frozen=True)
class Requester:
    pod: Pod
    """Without Kubernetes it holds what CNI_ARGS said, which may not even be a name."""
    namespace: Namespace
    node: Node | None = None
    """None while the pod is not placed: then no node is ruled out."""
    interface: str = PRIMARY_INTERFACE
    network: str = DEFAULT_NETWORK
    container_id: str = ""
    read_workload: Reader | None = field(default=None, compare=False)
    """Finds the pod's owner. It is only asked about a machine, or a pod with fixed addresses."""

    def owner(self, kind: type[R]) -> R | None:
        read, pod = self.read_workload, self.pod
        return read(kind, pod.workload.name, pod.namespace) if read else None

    def requested(
        self, arguments: Iterable[Setting] = (), config: Iterable[Setting] = ()
    ) -> NetworkRequest:
        """Raises InvalidRequest for text that makes no sense."""
        own = network_request.settings_of_pod(self.pod.metadata.annotations, self.interface)
        space = self.namespace.metadata
        defaults = network_request.settings_of_namespace(
            space.name, space.annotations, self.interface
        )
        if self.node:
            node = self.node.metadata
            defaults += network_request.settings_of_node(
                node.name, node.annotations, self.interface
            )
        defaults += network_request.settings_of_machine(self.pod)
        return NetworkRequest.of([*own, *arguments], [*defaults, *config])


def workload_reader(store: Store) -> Reader:
    """Reads each workload once. It finds none under the role of podnic 0.1.0, which may not."""

    def read(kind: type[R], name: str, namespace: str) -> R | None:
        try:
            return store.get(kind, name, namespace) if store.has_cluster else None
        except Refused:
            return None

    return cast(Reader, cache(read))


@lru_cache(maxsize=64)
def bare_namespace(name: str) -> Namespace:
    """Stands in where there is no cluster, with the one label that every namespace has."""
    return Namespace(metadata=Metadata(name=name, labels={"kubernetes.io/metadata.name": name}))


@lru_cache(maxsize=64)
def bare_node(name: str) -> Node:
    return Node(metadata=Metadata(name=name, labels={"kubernetes.io/hostname": name}))
