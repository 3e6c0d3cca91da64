"""Keeping less important pods, the victims' replacements above all, out of a preemptor's way."""

from collections.abc import Iterator
from datetime import datetime

from podnic.scheduler.fit import affinity, room, spread
from podnic.scheduler.network.view import View
from podnic.scheduler.objects import Node
from podnic.scheduler.pods import Pod
from podnic.scheduler.preemption.record import round_of


def preemptors_above(pod: Pod, view: View, at: datetime) -> Iterator[tuple[Pod, Node]]:
    """The more important pods that room was made for, each with its node."""
    for preemptor in view.pods_by["preemptor"]:
        made = round_of(preemptor)
        node = view.nodes.get(made.node) if made and made.keeps_room(at) else None
        if node and preemptor.spec.priority > pod.spec.priority:
            yield preemptor, node


def nodes_kept_from(pod: Pod, preemptor: Pod, target: Node, view: View) -> set[str]:
    """Where the pod would undo the preemption."""
    labels = {
        name: view.namespace(name).metadata.labels for name in (pod.namespace, preemptor.namespace)
    }
    keys = set(affinity.repelling_keys(preemptor, pod, labels))
    for constraint in spread.hard_constraints(preemptor):
        if spread.counts(constraint, preemptor, pod):
            keys.add(constraint.topology_key)
    domains = {each for each in target.metadata.labels.items() if each[0] in keys}
    nodes = view.nodes.items() if domains else ()
    kept = {node.name for node in nodes if not domains.isdisjoint(node.metadata.labels.items())}
    staying = [each for each in view.pods_by["on", target.name] if not each.deleting]
    if any(pod.uid in each.helpers for each in room.shortages(preemptor, target, [*staying, pod])):
        kept.add(target.name)
    return kept
