"""The requests that leave a pod one node: a move, and podnic.io/colocate-with."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from podnic.model import annotations, values
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.scheduler.network.demands import Demands, claims_of
from podnic.scheduler.network.supply import is_sent_for
from podnic.scheduler.network.view import View

STEERING_SECONDS = 60
"""How long a move's successor is kept for the target, from its creation."""


@dataclass(frozen=True)
class Pin:
    node: str
    """Empty if no node will do."""
    reason: str
    """Why the others will not."""


def move_pin(pod: Pod, claims: Iterable[NICClaim], at: datetime) -> Pin | None:
    for claim in claims:
        move = claim.status.move
        if move and is_sent_for(claim, pod) and pod.age(at) < STEERING_SECONDS:
            return Pin(move.node, f"node(s) are not {move.node}, where claim {claim.name} is sent")
    return None


def colocation_pin(pod: Pod, view: View, demands: Demands) -> Pin | None:
    text = pod.metadata.annotations.get(annotations.COLOCATE_WITH)
    if text is None:
        return None
    name = text.strip()
    for problem in values.check(annotations.COLOCATE_WITH, values.parse_name, name[:300]):
        return Pin("", f"node(s) cannot be chosen: annotation {problem}")
    nodes = {
        leader.node
        for leader in _users(name, pod.namespace, view, demands)
        if leader.uid != pod.uid and not (leader.deleting or leader.finished)
        if leader.metadata.annotations.get(annotations.COLOCATE_WITH, "").strip() != name
    }
    if len(nodes) == 1:
        node = nodes.pop()
        return Pin(node, f"node(s) are not {node}, where claim {name} is held")
    return Pin(
        "",
        f"node(s) have no other pod that holds claim {name}; "
        f"{annotations.COLOCATE_WITH} waits for one that does not itself follow that claim",
    )


def _users(name: str, namespace: str, view: View, demands: Demands) -> list[Pod]:
    """The claim's holder. While it has none, the placed pods that are about to take it."""
    claim = view.claims.get(name, namespace)
    if claim and claim.status.holder:
        holder = view.holder_of(claim)
        return [holder] if holder else []
    topology = view.topology
    return [
        pod
        for pod in view.pods_by["starting"]
        if pod.namespace == namespace
        for demand in demands.on(pod, pod.node, topology)
        if [each.name for each in claims_of([demand])] == [name]
    ]
