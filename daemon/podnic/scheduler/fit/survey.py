"""All of the stock scheduler's rules for one pod, prepared once and then asked node by node."""

from podnic.model.kube.core import Node
from podnic.model.kube.pod import DEFAULT_SCHEDULER, Pod
from podnic.scheduler.fit import node_rules, room
from podnic.scheduler.fit.affinity import Affinity, AntiAffinity
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import Constraint
from podnic.scheduler.fit.spread import Spread
from podnic.scheduler.fit.volumes import Volumes


class Survey:
    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        self._pod = pod
        self._cluster = cluster
        self._affinity = Affinity(pod, cluster)
        self._anti_affinity = AntiAffinity(pod, cluster)
        self._spread = Spread(pod, cluster)
        self._volumes = Volumes(pod, cluster)
        self._volume_conflicts = list(self._volumes.conflicts())

    def unknowns(self) -> list[str]:
        """The pod's constraints that are not evaluated here. With any, a fit is only a guess."""
        spec = self._pod.spec
        found = {
            f"the scheduler {spec.scheduler_name}": spec.scheduler_name != DEFAULT_SCHEDULER,
            "resource claims": spec.resource_claims,
            "scheduling gates": spec.scheduling_gates,
            "a pod group": spec.workload_ref,
        }
        return [*(name for name, present in found.items() if present), *self._volumes.unknowns()]

    def refusal(self, node: Node) -> str:
        """Why no eviction will get the pod onto the node, or nothing."""
        return (
            node_rules.refusal(self._pod, node)
            or self._volumes.refusal(node)
            or self._spread.refusal(node)
            or self._affinity.refusal(node)
        )

    def constraints(self, node: Node) -> list[Constraint]:
        """For a node without a refusal: what blocks the pod now, or could if pods left."""
        return [
            *room.shortages(self._pod, node, self._cluster.residents_of(node.name)),
            *self._volume_conflicts,
            *self._anti_affinity.constraints(node),
            *self._spread.constraints(node),
            *self._affinity.constraints(node),
        ]
