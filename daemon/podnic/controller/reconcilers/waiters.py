"""Pods that wait for a held claim: telling them why, and forgetting those that gave up."""

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.reconcilers.stopwatch import Stopwatch
from podnic.controller.view import View
from podnic.model.base import Key
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.lifecycle import expiry, waiting
from podnic.model.objects.claim import NICClaim

_PATIENCE_SECONDS = 5.0
"""A force-deleted pod's successor normally waits about 2 s, which needs no event."""
_REMINDER_SECONDS = 30.0


class Waiters(Reconciler):
    NAME = "waiters"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._waited = Stopwatch()
        self._claims_by_pod = view.claims.index(_pods_in_the_wait)

    def listen(self) -> None:
        self.view.claims.listen(self._on_claim)
        if self.view.pods:
            self.view.pods.follow(self._on_pod)

    def reconcile(self, key: Key) -> float | None:
        claim = self.view.claims.get(key.name, key.namespace)
        if claim is None or (wanted_by := claim.status.wanted_by) is None:
            self._waited.reset(key)
            return None
        waited = self._waited.elapsed(key, (claim.uid, wanted_by.pod_uid, wanted_by.since))
        if self.store.has_cluster and wanted_by.pod:
            pod = self.store.get(Pod, wanted_by.pod, key.namespace)
            if pod and not is_gone(pod, wanted_by.pod_uid):
                return self._explain(claim, pod, waited)
        elif waited < expiry.ADD_GRACE_SECONDS:
            return expiry.ADD_GRACE_SECONDS - waited
        self.store.update_status(claim.with_status(wanted_by=None))
        return None

    def _explain(self, claim: NICClaim, pod: Pod, waited: float) -> float | None:
        if (holder := claim.status.holder) is None:
            return None
        if waited < _PATIENCE_SECONDS:
            return _PATIENCE_SECONDS - waited
        holding = self.store.get(Pod, holder.pod, claim.namespace) if holder.pod else None
        self.events.warning(pod, "WaitingForClaim", waiting.advice(claim, holder, holding, pod))
        return _REMINDER_SECONDS

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        self.enqueue(each for each in (old, new) if each and each.status.wanted_by)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or is_gone(new, old.uid) or new.deleting != old.deleting):
            self.enqueue(self._claims_by_pod[old.key])


def _pods_in_the_wait(claim: NICClaim) -> list[Key]:
    pods = (claim.status.wanted_by, claim.status.holder) if claim.status.wanted_by else ()
    return [Key(claim.namespace, each.pod) for each in pods if each]
