"""A move from start to end: check, mark the claims, evict, follow."""

import difflib
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from podnic.model.errors import InvalidRequest, PodnicError
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import Move, NICClaim
from podnic.runtime.deadline import Deadline
from podnic.scheduler.extender import heartbeat
from podnic.scheduler.move import checks, liveness, owners
from podnic.scheduler.move.journey import Journey, Say
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.network.view import View
from podnic.store.protocol import ClusterStore, Conflict, Unavailable

_SYNC_SECONDS = 60
_ATTEMPTS = 10


@dataclass(frozen=True)
class Order:
    pod: Pod
    node: str
    dry_run: bool
    timeout: float
    lease_namespace: str


def move(store: ClusterStore, order: Order, say: Say) -> None:
    pod, target = order.pod, _find_node(store, order.node)
    if pod.deleting or pod.finished or not pod.node:
        raise InvalidRequest(f"pod {pod.key} is not running", fix="only a running pod can be moved")
    if pod.node == target.name:
        say(f"pod {pod.key} is already on node {target.name}")
        return
    checks.check_template(owners.template_of(store, pod), pod, target)
    with closing(View.watching(store)) as view:
        lease = liveness.await_renewal(store, order.lease_namespace, pod)
        if not view.wait_until_synced(_SYNC_SECONDS):
            raise Unavailable("cannot list pods, nodes and podnic's objects", fix="check your role")
        judge, at = Judge(view), liveness.cluster_time(lease)
        claims = checks.claims_to_send(pod, judge)
        checks.check_fit(store, view, pod, target, at)
        checks.check_network(judge, pod, claims, target, at)
        store.evict(pod, dry_run=True)

        if heartbeat.newest_pod_asked_about(lease) is None:
            say("note: the scheduler has not called the extender yet; is it configured to?")
        for follower in checks.followers(view, pod, claims):
            say(f"note: pod {follower.name} follows this pod, but stays until it is re-created")
        addresses = ", ".join(str(ip) for claim in claims for ip in claim.ips)
        route = f"pod {pod.key} with {addresses} from node {pod.node} to {target.name}"
        if order.dry_run:
            say(f"would move {route}; nothing was changed (dry run)")
            return
        say(f"moving {route}")
        sent = Move(node=target.name, podUID=pod.uid, requested_at=at)
        journey = Journey(judge, claims, sent, say)
        _depart(store, pod, claims, sent)
        journey.tell(f"pod {pod.name} is evicted")
        journey.follow(Deadline(order.timeout + pod.spec.termination_grace_period_seconds))


def _find_node(store: ClusterStore, name: str) -> Node:
    if node := store.get(Node, name):
        return node
    near = difflib.get_close_matches(name, [each.name for each in store.list(Node)], n=1)
    fix = f"did you mean {near[0]}?" if near else "see `kubectl get nodes`"
    raise InvalidRequest(f"--to: node {name} does not exist", fix=fix)


def _depart(store: ClusterStore, pod: Pod, claims: Sequence[NICClaim], sent: Move) -> None:
    try:
        for claim in claims:
            _mark(store, claim, sent, sent)
        store.evict(pod)
    except Unavailable:
        raise  # The eviction may have happened. If it has not, the controller clears the mark.
    except (PodnicError, KeyboardInterrupt):
        for claim in claims:
            with suppress(PodnicError):
                _mark(store, claim, sent, None)
        raise


def _mark(store: ClusterStore, claim: NICClaim, sent: Move, mark: Move | None) -> None:
    for _ in range(_ATTEMPTS):
        fresh = store.get(NICClaim, claim.name, claim.namespace)
        holder = fresh.status.holder if fresh else None
        if not (fresh and holder and holder.pod_uid == sent.pod_uid):
            raise Conflict(f"claim {claim.key} changed hands during the checks", fix="try again")
        if mark is None and fresh.status.move != sent:
            return
        with suppress(Conflict):
            store.update_status(fresh.with_status(move=mark))
            return
    raise Conflict(f"claim {claim.key} keeps changing", fix="try again")
