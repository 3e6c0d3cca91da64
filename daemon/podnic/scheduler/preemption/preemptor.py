"""The leader's rounds of preemption: decide, confirm, write down, evict."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta

from prometheus_client import Counter

from podnic.controller.context import Context
from podnic.model import annotations
from podnic.model.base import now
from podnic.model.errors import PodnicError
from podnic.model.kube.placement import CSINode, DisruptionBudget, PersistentVolume, VolumeClaim
from podnic.model.kube.pod import Pod
from podnic.runtime.deadline import Deadline
from podnic.scheduler.fit import snapshot
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.preemption import decision, heirs, record
from podnic.scheduler.preemption.decision import Abstain, Evict
from podnic.scheduler.preemption.scarcity import Scarcity
from podnic.store.protocol import Conflict, require_cluster

log = logging.getLogger(__name__)

SEARCH_SECONDS = 3.0
_SETTLE_SECONDS = 0.5
_KEEP_ROOM = timedelta(seconds=60)
"""Beyond the victims' grace period."""

_EVICTIONS = Counter("podnic_preemption_victims", "Pods evicted by cross-node preemption.")


class Preemption:
    def __init__(self, context: Context, judge: Judge) -> None:
        self._store = require_cluster(context.store, "--preemption")
        self._events = context.events
        self._judge = judge
        self._view = judge.view
        self._budgets = context.informer(DisruptionBudget)
        self._volume_claims = context.informer(VolumeClaim)
        self._volumes = context.informer(PersistentVolume)
        self._csi_nodes = context.informer(CSINode)

    def run(self) -> float:
        """One pass. It returns a pause that leaves most of the CPU to the extender."""
        began = time.thread_time()
        for pod in sorted(self._view.pods_by["pending"], key=lambda pod: -pod.spec.priority):
            try:
                self._consider(pod)
            except Conflict as conflict:
                log.info("preemption for pod %s starts over: %s", pod.key, conflict)
            except PodnicError as error:
                self._events.warning(pod, "PreemptionFailed", str(error))
        return max(0.5, 4 * (time.thread_time() - began))

    def _consider(self, pod: Pod) -> None:
        if not decision.may_preempt(pod, self._view, now()):
            return
        outcome, _ = self._decide(pod, self._budgets.items())
        if isinstance(outcome, Evict):
            # The watches run apart, so a moment's picture can show a shortage that never was.
            time.sleep(_SETTLE_SECONDS)
            fresh = self._store.get(Pod, pod.name, pod.namespace)
            if not (fresh and fresh.uid == pod.uid):
                return
            if not decision.may_preempt(pod := fresh, self._view, now()):
                return
            outcome, scarcity = self._decide(pod, self._store.list(DisruptionBudget))
            if isinstance(outcome, Evict):
                self._carry_out(pod, outcome, scarcity)
        if isinstance(outcome, Abstain) and outcome.why:
            self._events.warning(pod, "PreemptionSkipped", f"Nothing is evicted: {outcome.why}")

    def _decide(
        self, pod: Pod, budgets: Sequence[DisruptionBudget]
    ) -> tuple[Evict | Abstain, Scarcity]:
        at, deadline = now(), Deadline(SEARCH_SECONDS)
        cluster = snapshot.cluster_for(
            pod,
            self._view,
            at,
            volume_claims=self._volume_claims.items(),
            volumes=self._volumes.items(),
            csi_nodes=self._csi_nodes.items(),
            budgets=budgets,
        )
        scarcity = Scarcity(self._judge.verdict(pod, at), self._view)
        leaving = decision.leaving_pods(self._view, at)
        return decision.decide(pod, cluster, scarcity, leaving, deadline), scarcity

    def _carry_out(self, pod: Pod, outcome: Evict, scarcity: Scarcity) -> None:
        """All that protects the preemptor is stored first: replacements come within moments."""
        node, victims = outcome.solution.node, outcome.solution.victims
        for victim in victims:
            self._store.evict(victim, dry_run=True)
        self._write_down(pod, node, victims)
        going = {victim.uid for victim in victims} | decision.leaving_pods(self._view, now())
        heirs.promise(self._store, pod, node, scarcity, going)
        for victim in victims:
            self._store.evict(victim)
            _EVICTIONS.inc()
            own = [each for each in outcome.constraints if victim.uid in each.helpers]
            self._events.normal(
                victim,
                "Preempted",
                f"Evicted for pod {pod.as_told_to(victim.namespace)} "
                f"(priority {pod.spec.priority}), "
                f"which needs {decision.needs(own or outcome.constraints)}",
            )
        names = ", ".join(
            f"{each.as_told_to(pod.namespace)} on {each.node}" for each in victims[:10]
        )
        more = f" and {len(victims) - 10} more" if len(victims) > 10 else ""
        self._events.normal(
            pod,
            "Preempting",
            f"Evicted {names}{more} to run on node {node}: "
            f"the pod needs {decision.needs(outcome.constraints)}",
        )
        self._wait_until_seen(victims)

    def _write_down(self, pod: Pod, node: str, victims: Sequence[Pod]) -> None:
        earlier = record.round_of(pod)
        grace = max(victim.spec.termination_grace_period_seconds for victim in victims)
        made = record.Round(
            preemptor=pod.uid,
            node=node,
            victims=tuple(victim.uid for victim in victims),
            first_at=earlier.first_at if earlier else now(),
            until=now() + timedelta(seconds=min(grace, 3600)) + _KEEP_ROOM,
        )
        annotation = {annotations.PREEMPTION: made.model_dump_json(by_alias=True)}
        # On this version only: a pod that has been bound meanwhile needs no victims.
        self._store.patch(pod, {"metadata": {"annotations": annotation}}, same_version=True)

    def _wait_until_seen(self, victims: Sequence[Pod]) -> None:
        """Or the next decision would take them for running pods."""
        deadline = Deadline(10)
        for victim in victims:
            while deadline.sleep(0.02):
                seen = self._view.pods.get(victim.name, victim.namespace)
                if not seen or seen.uid != victim.uid or seen.deleting:
                    break
