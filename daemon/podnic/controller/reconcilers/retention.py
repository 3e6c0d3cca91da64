"""Deleting claims whose retention has ended."""

from podnic.controller import metrics
from podnic.controller.context import Context
from podnic.controller.fencing import discard
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.reconcilers.stopwatch import Stopwatch
from podnic.controller.reconcilers.workloads import WorkloadName, Workloads, workload_of
from podnic.controller.view import View
from podnic.model import annotations
from podnic.model.base import Key, now
from podnic.model.errors import TryAgain
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.kube.workloads import WORKLOAD_KINDS
from podnic.model.lifecycle import expiry, retention
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.store.protocol import Refused, Store

_SETTLE_SECONDS = 0.3
"""Most idle claims are between two steps of an ADD or a move, and soon need no look at all."""
_UNWATCHED_SECONDS = 10.0
_UNREADABLE_SECONDS = 600.0


def expire(store: Store, claim: NICClaim) -> bool:
    """Delete the version that was found idle, or raise Conflict.

    Not while a pool is paused: a restored backup may show a claim idle that a pod still holds.
    """
    pools = (store.get(IPPool, name) for name in claim.status.pools)
    if any(pool and pool.spec.paused for pool in pools):
        return False
    discard(store, claim)
    return True


class Retention(Reconciler):
    NAME = "retention"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._idle = Stopwatch()
        self._idle_claims_by_workload = view.claims.index(
            lambda claim: [workload_of(claim)] if expiry.is_idle(claim) else []
        )
        pods = view.pods
        self._workloads = Workloads(self.store, pods, self._on_workload) if pods else None

    def listen(self) -> None:
        self.view.claims.listen(self._on_claim)
        self.view.pools.listen(self._on_pool)

    def stop(self) -> None:
        super().stop()
        if self._workloads:
            self._workloads.close()

    def reconcile(self, key: Key) -> float | None:
        claim = self.view.claims.get(key.name, key.namespace)
        if claim is None or not expiry.is_idle(claim):
            self._idle.reset(key)
            return None
        if claim.retain == retention.WORKLOAD:
            return self._follow_workload(claim)
        if expiry.awaits_first_pod(claim) and self.store.has_cluster and claim.spec.workload:
            if self._pod_is_gone(claim, claim.spec.workload.name):
                self._expire(claim, "its pod is gone")
                return None
            if annotations.MADE_EARLY not in claim.metadata.annotations:
                return None
        if (left := self._count_down(claim)) == 0:
            self._expire(claim, f"no pod holds it, and retain is {claim.retain}")
        return left or None

    def _pod_is_gone(self, claim: NICClaim, name: str) -> bool:
        """Most such claims were made early for a pod that is starting, which the watch shows."""
        uid, pods = claim.metadata.annotations.get(annotations.POD_UID, ""), self.view.pods
        watched = pods.get(name, claim.namespace) if pods else None
        return is_gone(watched, uid) and is_gone(self.store.get(Pod, name, claim.namespace), uid)

    def _follow_workload(self, claim: NICClaim) -> float | None:
        workloads, workload = self._workloads, workload_of(claim)
        if workloads is None or workload is None or workload.kind not in WORKLOAD_KINDS:
            return None
        if workloads.is_watched_alive(workload):
            self._note_orphaned(claim, False)
            return None
        try:
            exists = workloads.exists(workload)
        except Refused as error:
            message = f"kept, because its {workload.kind} cannot be read: {error}"
            self.events.warning(claim, "WorkloadUnreadable", message)
            return _UNREADABLE_SECONDS
        claim = self._note_orphaned(claim, not exists)
        if exists:
            return _UNWATCHED_SECONDS
        if (left := self._count_down(claim)) == 0:
            if workloads.has_pods(workload):
                raise TryAgain(f"{workload.kind} {workload.name} has pods that are not watched yet")
            self._expire(claim, f"{workload.kind} {workload.name} and its pods are long gone")
        return left or None

    def _note_orphaned(self, claim: NICClaim, orphaned: bool) -> NICClaim:
        if orphaned == bool(claim.status.orphaned_since):
            return claim
        since = now() if orphaned else None
        claim = self.store.update_status(claim.with_status(orphaned_since=since))
        if orphaned:
            message = "its workload is gone; it is kept for 24 h, in case that comes back"
            self.events.normal(claim, "WorkloadGone", message)
        return claim

    def _count_down(self, claim: NICClaim) -> float | None:
        """The seconds until the next look: 0 once the time is up, None if none runs."""
        if (countdown := expiry.countdown(claim)) is None:
            self._idle.reset(claim.key)
            return None
        recorded = countdown.recorded_on(claim)
        stretch = (claim.uid, claim.status.epoch, countdown.since)
        elapsed = self._idle.elapsed(claim.key, stretch, at_least=recorded)
        if elapsed >= countdown.seconds:
            return 0
        checkpoint = recorded + countdown.checkpoint_seconds
        if elapsed >= checkpoint:
            self.store.update(countdown.record_on(claim, elapsed))
            checkpoint = elapsed + countdown.checkpoint_seconds
        return min(countdown.seconds, checkpoint) - elapsed

    def _expire(self, claim: NICClaim, why: str) -> None:
        if expire(self.store, claim):
            metrics.EXPIRED.inc()
            freed = ", ".join(map(str, claim.ips)) or "no address"
            self.events.normal(claim, "RetentionEnded", f"deleted, which frees {freed}: {why}")

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        idle = (claim for claim in (old, new) if claim and expiry.is_idle(claim))
        self.enqueue(idle, _SETTLE_SECONDS)

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if old and old.spec.paused and not (new and new.spec.paused):
            self.enqueue(self.view.unheld_claims_by_pool[old.name])

    def _on_workload(self, workload: WorkloadName) -> None:
        self.enqueue(self._idle_claims_by_workload[workload])
