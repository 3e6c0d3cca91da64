"""The cluster at one instant."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from podnic.model.base import Key
from podnic.model.kube.core import Node
from podnic.model.kube.placement import CSINode, DisruptionBudget, PersistentVolume, VolumeClaim
from podnic.model.kube.pod import Pod


@dataclass(frozen=True)
class Cluster:
    nodes: Mapping[str, Node]
    residents: Sequence[Pod]
    """The pods that take up room, each with its node in spec.nodeName."""
    namespace_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    budgets: Sequence[DisruptionBudget] = ()
    volume_claims: Mapping[Key, VolumeClaim] = field(default_factory=dict)
    volumes: Mapping[str, PersistentVolume] = field(default_factory=dict)
    csi_nodes: Mapping[str, CSINode] = field(default_factory=dict)

    def residents_of(self, node: str) -> Sequence[Pod]:
        return self._by_node.get(node, ())

    def domain(self, node: str, topology_key: str) -> str | None:
        found = self.nodes.get(node)
        return found.metadata.labels.get(topology_key) if found else None

    @cached_property
    def _by_node(self) -> Mapping[str, Sequence[Pod]]:
        by_node = defaultdict(list)
        for pod in self.residents:
            by_node[pod.node].append(pod)
        return by_node
