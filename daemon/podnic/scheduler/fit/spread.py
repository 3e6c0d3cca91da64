"""Hard topology spread constraints."""

from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod, SpreadConstraint
from podnic.scheduler.fit import node_rules
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import Skew


def hard_constraints(pod: Pod) -> list[SpreadConstraint]:
    constraints = pod.spec.topology_spread_constraints
    return [each for each in constraints if each.when_unsatisfiable == "DoNotSchedule"]


def counts(constraint: SpreadConstraint, pod: Pod, other: Pod) -> bool:
    """Whether `other` adds to its domain's count for a constraint of `pod`."""
    selector, labels = constraint.label_selector, other.metadata.labels
    if selector is None or other.deleting or other.namespace != pod.namespace:
        return False
    own = pod.metadata.labels
    shared = [key for key in constraint.match_label_keys if key in own]
    # Unlike any other selector, an empty one counts no pod here.
    return (
        bool(selector.match_labels or selector.match_expressions or shared)
        and selector.matches(labels)
        and all(labels.get(key) == own[key] for key in shared)
    )


class Spread:
    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        constraints = hard_constraints(pod)
        self._keys = {each.topology_key for each in constraints}
        labelled = [node for node in cluster.nodes.values() if not self.refusal(node)]
        self._skews = [
            (each.topology_key, _skews(each, pod, labelled, cluster)) for each in constraints
        ]

    def refusal(self, node: Node) -> str:
        missing = self._keys - node.metadata.labels.keys()
        return f"the node has no label {min(missing)} to spread by" if missing else ""

    def constraints(self, node: Node) -> list[Skew]:
        """Only for a node that the pod selects and tolerates."""
        return [skews[node.metadata.labels[key]] for key, skews in self._skews]


def _skews(
    constraint: SpreadConstraint, pod: Pod, nodes: list[Node], cluster: Cluster
) -> dict[str, Skew]:
    key = constraint.topology_key
    members: dict[str, list[str]] = {}
    for node in nodes:
        if constraint.node_affinity_policy == "Honor" and not node_rules.selects(pod, node):
            continue
        if constraint.node_taints_policy == "Honor" and node_rules.untolerated_taint(pod, node):
            continue
        members.setdefault(node.metadata.labels[key], []).extend(
            each.uid for each in cluster.residents_of(node.name) if counts(constraint, pod, each)
        )
    domain_of = {uid: domain for domain, uids in members.items() for uid in uids}
    floor = min(map(len, members.values())) if len(members) >= constraint.min_domains else 0
    allowed = constraint.max_skew - counts(constraint, pod, pod)
    return {
        domain: Skew(
            f"its topology spread to hold in {key}={domain}",
            *(domain, allowed, floor, members, domain_of),
        )
        for domain in members
    }
