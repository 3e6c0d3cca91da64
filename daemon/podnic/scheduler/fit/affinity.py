"""Required pod affinity and anti-affinity."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from podnic.model.kube.core import Node
from podnic.model.kube.pod import AffinityTerm, Pod
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import Company, Shortage

NamespaceLabels = Mapping[str, Mapping[str, str]]
Domain = tuple[str, str]
"""A topology key, and a node's value for it."""


def _matches(term: AffinityTerm, owner: Pod, other: Pod, namespaces: NamespaceLabels) -> bool:
    if not (term.label_selector and term.label_selector.matches(other.metadata.labels)):
        return False
    if term.namespace_selector is None:
        return other.namespace in (term.namespaces or (owner.namespace,))
    labels = namespaces.get(other.namespace, {})
    return other.namespace in term.namespaces or term.namespace_selector.matches(labels)


def repelling_keys(one: Pod, other: Pod, namespaces: NamespaceLabels) -> Iterator[str]:
    """The topology keys by which either pod's anti-affinity keeps the two apart."""
    for owner, target in ((one, other), (other, one)):
        for term in owner.spec.affinity.pod_anti_affinity.required:
            if _matches(term, owner, target, namespaces):
                yield term.topology_key


class AntiAffinity:
    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        rivals: dict[Domain, set[str]] = defaultdict(set)
        for resident in cluster.residents:
            for key in repelling_keys(pod, resident, cluster.namespace_labels):
                if (value := cluster.domain(resident.node, key)) is not None:
                    rivals[key, value].add(resident.uid)
        self._conflicts = {
            (key, value): Shortage.conflict(f"anti-affinity to hold in {key}={value}", uids)
            for (key, value), uids in rivals.items()
        }

    def constraints(self, node: Node) -> list[Shortage]:
        domains = node.metadata.labels.items()
        return [self._conflicts[each] for each in domains if each in self._conflicts]


class Affinity:
    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        terms = pod.spec.affinity.pod_affinity.required

        def is_wanted(other: Pod) -> bool:
            return all(_matches(term, pod, other, cluster.namespace_labels) for term in terms)

        self._keys = sorted({term.topology_key for term in terms})
        nearby: dict[Domain, set[str]] = defaultdict(set)
        for resident in filter(is_wanted, cluster.residents if terms else ()):
            for key in self._keys:
                if (value := cluster.domain(resident.node, key)) is not None:
                    nearby[key, value].add(resident.uid)
        everywhere = {uid for uids in nearby.values() for uid in uids}
        self._is_first = is_wanted(pod) and not everywhere
        self._companies = {
            (key, value): Company(
                f"its pod affinity to hold in {key}={value}", uids, everywhere, is_wanted(pod)
            )
            for (key, value), uids in nearby.items()
        }

    def refusal(self, node: Node) -> str:
        for key in self._keys:
            value = node.metadata.labels.get(key)
            if value is None or not (self._is_first or (key, value) in self._companies):
                return f"no pod that its pod affinity asks for shares the node's {key}"
        return ""

    def constraints(self, node: Node) -> list[Company]:
        domains = node.metadata.labels.items() if self._companies else ()
        return [self._companies[each] for each in domains if each in self._companies]
