"""What a pod and a node say of each other, whoever else runs there."""

from podnic.model.kube.core import Node, Taint
from podnic.model.kube.pod import Pod

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def selects(pod: Pod, node: Node) -> bool:
    labels = node.metadata.labels
    required = pod.spec.affinity.node_affinity.required
    return pod.spec.node_selector.items() <= labels.items() and (
        required is None or required.matches(node.name, labels)
    )


def untolerated_taint(pod: Pod, node: Node) -> Taint | None:
    hard = (taint for taint in node.spec.taints if taint.effect in ("NoSchedule", "NoExecute"))
    return next((taint for taint in hard if not _tolerates(pod, taint)), None)


def refusal(pod: Pod, node: Node) -> str:
    """Why the pod cannot run on the node, or nothing."""
    if node.spec.unschedulable and not _tolerates(pod, _CORDON):
        return "the node is cordoned"
    if taint := untolerated_taint(pod, node):
        return f"the pod does not tolerate the taint {taint.key}:{taint.effect}"
    if not selects(pod, node):
        return "the node does not match the pod's node selector or affinity"
    return ""


def _tolerates(pod: Pod, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in pod.spec.tolerations)
