"""Who asks for an address: one interface of one pod."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from podnic.ipam import wishes
from podnic.ipam.wishes import Said, Wishes
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Metadata
from podnic.model.cluster import Namespace, Node, Pod

DEFAULT_NETWORK = "podnic"


@dataclass(frozen=True)
class Applicant:
    pod: Pod
    """Without Kubernetes it holds what CNI_ARGS said, which may not even be a name."""
    namespace: Namespace
    node: Node | None = None
    """None while the pod is not placed: then no node is ruled out."""
    interface: str = PRIMARY_INTERFACE
    network: str = DEFAULT_NETWORK
    container_id: str = ""

    def wishes(self, arguments: Iterable[Said] = (), config: Iterable[Said] = ()) -> Wishes:
        """Raises InvalidRequest for text that makes no sense."""
        own = wishes.said_by_pod(self.pod.metadata.annotations, self.interface)
        space = self.namespace.metadata
        defaults = wishes.said_by_namespace(space.name, space.annotations, self.interface)
        if self.node:
            node = self.node.metadata
            defaults += wishes.said_by_node(node.name, node.annotations, self.interface)
        return Wishes.of([*own, *arguments], [*defaults, *config])


@lru_cache(maxsize=64)
def bare_namespace(name: str) -> Namespace:
    """Stands in where there is no cluster, with the one label that every namespace has."""
    return Namespace(metadata=Metadata(name=name, labels={"kubernetes.io/metadata.name": name}))


@lru_cache(maxsize=64)
def bare_node(name: str) -> Node:
    return Node(metadata=Metadata(name=name, labels={"kubernetes.io/hostname": name}))
