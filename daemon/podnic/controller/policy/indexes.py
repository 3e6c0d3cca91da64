"""How the leader's work for policy finds pods and claims."""

from podnic.controller.context import Context
from podnic.controller.view import addresses_of
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.policy import owners


class Indexes:
    def __init__(self, context: Context) -> None:
        pods, claims = context.informer(Pod), context.informer(NICClaim)
        self.reporters = pods.index(lambda pod: [ip for _, ip in owners.reported_by(pod)])
        self.pods_by_namespace = pods.index(lambda pod: [pod.namespace])
        self.claims_by_address = claims.index(addresses_of)
        self.claims_by_holder = claims.index(lambda claim: filter(None, [owners.holder_of(claim)]))
        self.held_in = claims.index(_places)


def _places(claim: NICClaim) -> list[tuple[str, str]]:
    holder = claim.status.holder
    return [("namespace", claim.namespace), ("node", holder.node)] if holder else []
