"""What a waiting ADD tells the user."""

from podnic.model.claim import NICClaim
from podnic.model.cluster import Pod
from podnic.model.errors import TryAgain
from podnic.model.waiting import waits_on_itself


class Blocked(TryAgain):
    """Worth waiting for: kubelet would take over ten seconds to ask again."""

    def __init__(self, message: str, claim: NICClaim | None = None) -> None:
        super().__init__(message)
        self.claim = claim
        """The claim in the way, if it is one: held, or being deleted."""


def held_message(claim: NICClaim) -> str:
    holder = claim.status.holder
    assert holder is not None
    who = f"pod {holder.pod}" if holder.pod else f"container {holder.container_id}"
    return (
        f"claim {claim.key} is held by {who} on node {holder.node}; stop that pod, or if it is "
        f"known to be dead, run `podnic release {claim.name} -n {claim.namespace} --force`"
    )


def rollout_advice(waiter: Pod, holder: Pod | None) -> str:
    """Empty unless the holder will only be stopped once the waiter is ready."""
    if not (holder and waits_on_itself(waiter, holder)):
        return ""
    kind, name = waiter.workload.kind, waiter.workload.name
    return (
        f"{kind} {name} waits on its own pod {holder.name}, which keeps the address while it "
        "runs; use the Recreate strategy or maxSurge: 0, and no more replicas than addresses"
    )
