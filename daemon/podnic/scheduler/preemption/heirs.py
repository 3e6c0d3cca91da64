"""Keeping a victim's address for the preemptor (rule 2), for as long as that pod exists."""

from collections.abc import Collection

from podnic.model.kube.pod import Pod
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.scheduler.leader import pending_claims
from podnic.scheduler.network.view import View
from podnic.scheduler.passes import for_each
from podnic.scheduler.preemption.scarcity import Scarcity
from podnic.store.protocol import Conflict, Store


def promise(store: Store, pod: Pod, node: str, scarcity: Scarcity, going: Collection[str]) -> None:
    """Name the pod's claims as next for addresses of the pods that are `going`. Raises Conflict."""
    promised = set()
    for claim, family in scarcity.wants(node):
        loans = (each for each in scarcity.loans(family) if each.allocation.name not in promised)
        loan = next((each for each in loans if each.pod.uid in going), None)
        if loan is None:
            raise Conflict(f"the address that pod {pod.key} needs has changed hands")
        heir = pending_claims.make_ahead(store, claim, pod)
        store.update(loan.allocation.with_spec(next=heir.reference))
        promised.add(loan.allocation.name)


def sweep(store: Store, view: View) -> None:
    """Take back what was kept for pods that are gone, or that found another address."""

    def take_back(allocation: Allocation) -> None:
        heir = allocation.spec.next
        if heir is None or _waits(view.claims.get(heir.name, heir.namespace), heir.uid):
            return
        if not _waits(store.get(NICClaim, heir.name, heir.namespace), heir.uid):
            store.update(allocation.with_spec(next=None))

    try:
        pending_claims.discard_abandoned(store, view)
    finally:
        for_each(view.allocations_by["promised"], take_back)


def _waits(claim: NICClaim | None, uid: str) -> bool:
    return claim is not None and claim.uid == uid and not claim.status.addresses
