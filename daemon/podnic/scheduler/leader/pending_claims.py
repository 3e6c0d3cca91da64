"""Claims that are created for a pod that has no node yet, and that end with it if still unbound."""

from podnic.ipam.allocation import orphans
from podnic.ipam.claiming import claims
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.objects.claim import NICClaim
from podnic.scheduler.network.view import MADE_FOR, View
from podnic.scheduler.passes import for_each
from podnic.store.protocol import Store


def make_ahead(store: Store, template: NICClaim, pod: Pod) -> NICClaim:
    def marked(claim: NICClaim) -> NICClaim:
        mark = {MADE_FOR: f"{pod.name}/{pod.uid}"}
        return claim.with_metadata(annotations=claim.metadata.annotations | mark)

    stored = claims.ensure(store, marked(template))
    return stored if stored == marked(stored) else store.update(marked(stored))


def discard_abandoned(store: Store, view: View) -> None:
    def discard(claim: NICClaim) -> None:
        name, _, uid = claim.metadata.annotations[MADE_FOR].partition("/")
        looks_gone = is_gone(view.pods.get(name, claim.namespace), uid)
        if looks_gone and is_gone(store.get(Pod, name, claim.namespace), uid):
            # This version only: another pod may have just marked the claim as its own.
            claims.remove(store, claim)
            orphans.free_orphans_of(store, claim.uid, was_used=False)

    for_each(view.claims_by["made ahead"], discard)
