"""Keeping a victim's address for the preemptor (rule 2), for as long as that pod exists."""

from collections.abc import Collection
from contextlib import suppress

from podnic.model.claim import NICClaim
from podnic.scheduler import ahead
from podnic.scheduler.network.view import View
from podnic.scheduler.pods import Pod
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
        heir = ahead.make_ahead(store, claim, pod)
        store.update(loan.allocation.with_spec(next=heir.reference))
        promised.add(loan.allocation.name)


def sweep(store: Store, view: View) -> None:
    """Take back what was kept for pods that are gone, or that found another address."""
    ahead.discard_abandoned(store, view)
    for allocation in view.allocations_by["promised"]:
        heir = allocation.spec.next
        if heir and not _waits(view.claims.get(heir.name, heir.namespace), heir.uid):
            with suppress(Conflict):
                if not _waits(store.get(NICClaim, heir.name, heir.namespace), heir.uid):
                    store.update(allocation.with_spec(next=None))


def _waits(claim: NICClaim | None, uid: str) -> bool:
    return claim is not None and claim.uid == uid and not claim.status.addresses
