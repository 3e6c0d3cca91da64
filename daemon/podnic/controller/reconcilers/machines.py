"""What virtual machines need of the controller. A migration does not wait for it."""

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.model.base import Key
from podnic.model.kube.kubevirt import IPAMClaim
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.objects.claim import NICClaim

_AGAIN_SECONDS = 60.0


class Standbys(Reconciler):
    """A standby whose pod is gone would block the next migration, if its node is dead."""

    NAME = "standbys"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._claims_by_pod = view.claims.index(_standby_pod)

    def listen(self) -> None:
        self.view.claims.listen(lambda _, new: self.enqueue([new] if _standby_pod(new) else []))
        if self.view.pods:
            self.view.pods.follow(self._on_pod)

    def reconcile(self, key: Key) -> None:
        claim = self.view.claims.get(key.name, key.namespace)
        if claim and (standby := claim.status.standby) and standby.holder.pod:
            pod = self.store.get(Pod, standby.holder.pod, key.namespace)
            if is_gone(pod, standby.holder.pod_uid):
                self.store.update_status(claim.with_status(standby=None))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and is_gone(new, old.uid):
            self.enqueue(self._claims_by_pod[old.key])


class IPAMClaims(Reconciler):
    """Copies a claim's addresses into the IPAMClaim that keeps it."""

    NAME = "ipamclaims"

    def listen(self) -> None:
        self.view.claims.listen(lambda _, new: self.enqueue([new] if _ipam_claim(new) else []))

    def reconcile(self, key: Key) -> float | None:
        claim = self.view.claims.get(key.name, key.namespace)
        if not (claim and claim.status.addresses and (name := _ipam_claim(claim))):
            return None
        if found := self.store.get(IPAMClaim, name, key.namespace):
            status, holder = found.status or {}, claim.status.holder
            wanted = {field: value for field, value in status.items() if field != "ownerPod"}
            wanted["ips"] = list(claim.status.addresses)
            wanted |= {"ownerPod": {"name": holder.pod}} if holder else {}
            if wanted != status:
                self.store.update_status(found.replace(status=wanted))
        return _AGAIN_SECONDS  # It is not watched, and may be edited or created again.


def _standby_pod(claim: NICClaim | None) -> list[Key]:
    standby = claim.status.standby if claim else None
    return [Key(claim.namespace, standby.holder.pod)] if claim and standby else []


def _ipam_claim(claim: NICClaim | None) -> str:
    workload = claim.spec.workload if claim else None
    return workload.name if workload and workload.kind == IPAMClaim.KIND else ""
