"""Clearing `status.move` once it has done its work, or never will."""

from collections.abc import Iterator
from datetime import datetime

from podnic.controller.context import Context
from podnic.model.base import now
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import Move, NICClaim
from podnic.scheduler.network.demands import claims_of
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.network.steering import STEERING_SECONDS
from podnic.scheduler.network.supply import is_sent_for
from podnic.scheduler.passes import for_each

SUCCESSOR_SECONDS = 300
"""How long a workload may take to create the successor once the old pod is gone."""


def successors(claim: NICClaim, judge: Judge) -> Iterator[Pod]:
    """The pods without an address yet that were created since the move, and would use the claim."""
    view, topology = judge.view, judge.view.topology
    last = claim.status.holder or next(reversed(claim.status.history), None)
    old_node = last.node if last else ""
    for pod in (*view.pods_by["pending"], *view.pods_by["starting"]):
        is_new = pod.namespace == claim.namespace and is_sent_for(claim, pod)
        if is_new and claim.status.move and not view.claims_by.count(("held by", pod.uid)):
            nodes = (pod.node, claim.status.move.node, old_node)
            wanted = (each for n in nodes for each in claims_of(judge.demands.on(pod, n, topology)))
            if any(each.key == claim.key for each in wanted):
                yield pod


def expire_moves(context: Context, judge: Judge) -> None:
    def expire(claim: NICClaim) -> None:
        move = claim.status.move
        if move is None:
            return
        holder = claim.status.holder
        arrived = holder is not None and holder.pod_uid != move.pod_uid
        why = "" if arrived else failure(claim, move, judge, now())
        if arrived or why:
            context.store.update_status(claim.with_status(move=None))
        if why and move.pod_uid:
            message = f"The move to node {move.node} has ended: {why}"
            context.events.warning(claim, "MoveExpired", message)

    for_each(judge.view.claims_by["moving"], expire)


def failure(claim: NICClaim, move: Move, judge: Judge, at: datetime) -> str:
    """Why a move that has not arrived is over, or nothing."""
    if found := list(successors(claim, judge)):
        if any(pod.node == move.node for pod in found):
            return ""
        if elsewhere := next((pod for pod in found if pod.node), None):
            return f"pod {elsewhere.name} was placed on node {elsewhere.node}"
        oldest = max(found, key=lambda pod: pod.age(at))
        if oldest.age(at) >= STEERING_SECONDS:
            return f"pod {oldest.name} could not be placed there within {STEERING_SECONDS} s"
        return ""
    old = judge.view.holder_of(claim)
    if old and not old.deleting:
        waited = (at - move.requested_at).total_seconds()
        return f"pod {old.name} was not evicted" if waited > STEERING_SECONDS else ""
    since = max(move.requested_at, claim.status.idle_since or move.requested_at)
    if not old and (at - since).total_seconds() > SUCCESSOR_SECONDS:
        return "no pod came to take the claim"
    return ""
