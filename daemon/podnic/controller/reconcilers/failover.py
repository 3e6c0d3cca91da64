"""Replacing the pods that a lease has fenced, and keeping their successors off the silent node."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from podnic.controller import metrics
from podnic.controller.context import Context
from podnic.controller.hearing import Heard
from podnic.controller.reconcilers import terms
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.model.base import Key, now
from podnic.model.errors import PodnicError
from podnic.model.kube.core import Node, Taint
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.lifecycle import failover
from podnic.model.lifecycle.failover import TAINT, Silence
from podnic.model.objects.nic_node import FencedPod, Lapse, NICNode
from podnic.store.protocol import Conflict, Refused, require_cluster

BURST, PER_SECOND = 30, 10
_LOOK_SECONDS = 1.0
_LEFT_ALONE_SECONDS, _REFUSED_SECONDS = 5.0, 30.0


class Failover(Reconciler):
    """A key is a node's. Only in a cluster."""

    NAME = "failover"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._cluster = require_cluster(self.store, "failover")
        self._told: dict[Key, dict[str, str]] = {}
        """By node and pod UID: why the pod was last said to be waiting."""
        self._tried: dict[Key, dict[str, tuple[float, str]]] = {}
        """By node and pod UID: until when it is not deleted again, and why if it was refused."""
        self._paused_until: dict[Key, float] = {}
        self._lock = threading.Lock()
        self._busy_until = 0.0

    def listen(self) -> None:
        self.view.nic_nodes.listen(self._on_heartbeat)
        if self.view.nodes:
            self.view.nodes.listen(lambda old, new: self.enqueue([new] * _is_tainted(new)))

    @property
    def is_paused(self) -> bool:
        return any(time.monotonic() < until for until in self._paused_until.copy().values())

    def reconcile(self, key: Key) -> float | None:
        heard = self.view.hearing.of(key.name)
        if heard and (lapse := heard.node.status.lapse) and heard.node.has_lapsed:
            return self._fail_over(heard, lapse)
        self._told.pop(key, None)
        self._tried.pop(key, None)
        self._paused_until.pop(key, None)
        self._welcome_back(key.name)
        return None

    def _fail_over(self, heard: Heard, lapse: Lapse) -> float | None:
        node, patience = heard.node, lapse.lease_seconds + terms.MARGIN_SECONDS
        # A lapse may be from a backup, or from before this process was cut off itself.
        if (
            left := terms.time_left(patience, heard.unchanged_for, self.context.in_touch_for())
        ) > 0:
            return left
        pods = list(self._remaining(node, lapse))
        due = [pod for pod, why in pods if not why]
        pause = self._why_pause(heard, patience) if due else ""
        is_limited = False
        if due and not pause and self._is_still_silent(node):
            self._set_taint(node.name, wanted=True)
            for pod in sorted(due, key=lambda each: -each.spec.priority):
                if is_limited := not self._take_turn():
                    break
                self._replace(pod, node)
        for pod, why in pods:
            if why or pause:
                self._mark_unready(node, pod, why or pause)
        if due:
            return 1 / PER_SECOND if is_limited else _LOOK_SECONDS
        return _LEFT_ALONE_SECONDS if pods else None

    def _remaining(self, node: NICNode, lapse: Lapse) -> Iterator[tuple[Pod, str]]:
        """Each with the reason to leave it alone, if there is one."""
        for fenced in lapse.pods:
            pod = self.view.pods.get(fenced.name, fenced.namespace) if self.view.pods else None
            until, refusal = self._tried.get(node.key, {}).get(fenced.uid, (0.0, ""))
            if not pod or pod.node != node.name or is_gone(pod, fenced.uid):
                continue
            if time.monotonic() > until:
                yield pod, self._why_left_alone(pod, fenced)
            elif refusal:
                yield pod, refusal

    def _why_left_alone(self, pod: Pod, fenced: FencedPod) -> str:
        holders = (claim.status.holder for claim in self.view.claims_by_holder_node[pod.node])
        unleased = (h.interface for h in holders if h and h.pod_uid == pod.uid and h.term is None)
        pools = list(filter(None, map(self.view.pools.get, fenced.pools)))
        return failover.why_left_alone(pod, fenced, pools, unleased)

    def _why_pause(self, heard: Heard, patience: float) -> str:
        at, node = time.monotonic(), heard.node
        everyone = (Silence(h.node, at - h.sent_at) for h in self.view.hearing.everyone())
        if count := failover.silent_together(Silence(node, at - heard.sent_at), everyone):
            # The last node to come back from a shared outage looks like a single dead one.
            self._paused_until[node.key] = at + patience
            message = (
                f"{count} nodes fell silent at once, so no pod is replaced; check their way to the "
                "API server, or taint those that are off with node.kubernetes.io/out-of-service"
            )
            self.events.warning(node, "FailoverPaused", message)
        is_paused = at < self._paused_until.get(node.key, 0)
        return "many nodes fell silent at once, which looks like a fault elsewhere" * is_paused

    def _is_still_silent(self, seen: NICNode) -> bool:
        fresh = self.store.get(NICNode, seen.name)
        return fresh is not None and fresh.has_lapsed and fresh.status.lapse == seen.status.lapse

    def _take_turn(self) -> bool:
        with self._lock:
            at = time.monotonic()
            if self._busy_until - at > (BURST - 1) / PER_SECOND:
                return False
            self._busy_until = max(self._busy_until, at) + 1 / PER_SECOND
            return True

    def _replace(self, pod: Pod, node: NICNode) -> None:
        """A pod that a webhook or a finalizer keeps must not use up the others' turns."""
        tried = self._tried.setdefault(node.key, {})
        try:
            with suppress(Conflict):  # Its successor has the name by now.
                self._cluster.force_delete(pod)
                metrics.REPLACED.inc()
                message = f"deleted, so that it is replaced: its lease ran out on node {node.name}"
                self.events.warning(pod, "FailedOver", message)
        except PodnicError as error:
            seconds = _REFUSED_SECONDS if isinstance(error, Refused) else _LOOK_SECONDS
            tried[pod.uid] = time.monotonic() + seconds, f"it cannot be deleted: {error}"
        else:
            tried[pod.uid] = math.inf, ""

    def _mark_unready(self, node: NICNode, pod: Pod, why: str) -> None:
        """Its kubelet may be dead, and then nothing takes it out of its Services for a while."""
        told = self._told.setdefault(node.key, {})
        message = f"its lease ran out on node {node.name}, so it has lost its network"
        if pod.uid not in told:
            condition = {"type": "Ready", "status": "False", "reason": "LeaseExpired"}
            at = now().strftime("%Y-%m-%dT%H:%M:%SZ")
            with suppress(Conflict, Refused):
                self._cluster.set_condition(
                    pod, condition | {"message": message, "lastTransitionTime": at}
                )
        if told.get(pod.uid) != why:
            told[pod.uid] = why
            self.events.warning(pod, "LeaseExpired", f"{message}; it is not replaced, since {why}")

    def _welcome_back(self, name: str) -> None:
        """A NICNode that is missing, or has never been written by a daemon, proves nothing."""
        fresh = self.store.get(NICNode, name)
        if fresh and fresh.status.heartbeat and not fresh.has_lapsed:
            self._set_taint(name, wanted=False)
            if fresh.status.lapse:
                self.store.update_status(fresh.with_status(lapse=None))

    def _set_taint(self, name: str, *, wanted: bool) -> None:
        node = self.store.get(Node, name)
        if node and _is_tainted(node) != wanted:
            taints = [each for each in node.spec.taints if each.key != TAINT]
            taints += [Taint(key=TAINT, effect="NoSchedule")] * wanted
            changes = {"spec": {"taints": [each.to_wire() for each in taints]}}
            self._cluster.patch(node, changes, same_version=True)

    def _on_heartbeat(self, old: NICNode | None, new: NICNode | None) -> None:
        if item := new or old:
            node = self.view.nodes.get(item.name) if self.view.nodes else None
            if item.status.lapse or _is_tainted(node):
                self.queue.add(item.key)


def _is_tainted(node: Node | None) -> bool:
    return node is not None and any(each.key == TAINT for each in node.spec.taints)
