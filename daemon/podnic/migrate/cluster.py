"""Everything in the cluster that a plan depends on, read once."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from podnic.model.base import Key, Resource
from podnic.model.kube import multus
from podnic.model.kube.core import Namespace, Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.kubernetes.replies import NotServed
from podnic.store.protocol import R, Store, complete


class ConfigMap(Resource):
    API_VERSION = "v1"
    KIND = "ConfigMap"
    PLURAL = "configmaps"
    NAMESPACED = True

    data: dict[str, str] = Field(default_factory=dict)
    binary_data: dict[str, str] = Field(default_factory=dict)


class Foreign(Resource):
    """Read in any shape: a list leaves out what does not parse, and a fault must be named."""

    spec: Any = None
    status: Any = None


class NetworkAttachmentDefinition(Foreign):
    API_VERSION = "k8s.cni.cncf.io/v1"
    KIND = "NetworkAttachmentDefinition"
    PLURAL = "network-attachment-definitions"
    NAMESPACED = True

    @property
    def config(self) -> str:
        """Empty if Multus is to look for it on the node."""
        found = self.spec.get("config") if isinstance(self.spec, dict) else None
        return found if isinstance(found, str) else ""


@dataclass(frozen=True)
class Cluster:
    vxnets: Mapping[str, VxNet] = field(default_factory=dict)
    pools: Mapping[str, IPPool] = field(default_factory=dict)
    nodes: Mapping[str, Node] = field(default_factory=dict)
    namespaces: Mapping[str, Namespace] = field(default_factory=dict)
    networks: Mapping[Key, NetworkAttachmentDefinition] = field(default_factory=dict)
    pods: Mapping[Key, Pod] = field(default_factory=dict)
    allocations: Mapping[str, Allocation] = field(default_factory=dict)
    claims: Mapping[Key, NICClaim] = field(default_factory=dict)

    def config_name(self, reported: str, namespace: str) -> str:
        """Multus reports the attachment definition, but plugins get the name in its config."""
        its_namespace, _, name = reported.rpartition("/")
        if definition := self.networks.get(Key(its_namespace or namespace, name)):
            with suppress(ValueError, LookupError):
                return str(multus.plugins_in(definition.config, name)[0]["name"])
        return name

    @classmethod
    def read(cls, store: Store) -> "Cluster":
        return cls(
            vxnets={each.name: each for each in complete(store.list(VxNet))},
            pools={each.name: each for each in complete(store.list(IPPool))},
            nodes={each.name: each for each in store.list(Node)},
            namespaces={each.name: each for each in store.list(Namespace)},
            networks={
                each.key: each for each in list_if_served(store, NetworkAttachmentDefinition)
            },
            pods={each.key: each for each in store.list(Pod)},
            allocations={each.name: each for each in complete(store.list(Allocation))},
            claims={each.key: each for each in complete(store.list(NICClaim))},
        )


def list_if_served(store: Store, kind: type[R]) -> list[R]:
    try:
        return store.list(kind)
    except NotServed:
        return []
