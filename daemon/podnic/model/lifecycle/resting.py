"""A pool's `reuseDelay`: a freed address keeps its Allocation, with no owner, and so rests."""

from datetime import datetime

from podnic.model import annotations
from podnic.model.objects.allocation import OWNER_LABEL, RESTING_LABEL, Allocation, Rest
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.model.objects.pool import IPPool


def workload_of(claim: NICClaim) -> str:
    """As KIND/NAME. Empty for a claim that belongs to none."""
    own = claim.spec.workload
    named = f"{own.kind}/{own.name}" if own else ""
    return claim.metadata.annotations.get(annotations.WORKLOAD, named)


def laid_to_rest(allocation: Allocation, at: datetime, *, was_used: bool) -> Allocation | None:
    """None if there is nothing to rest from. One that was not used goes on with its last rest."""
    claim, rest = allocation.spec.claim, allocation.spec.rest
    if claim and was_used:
        workload = allocation.metadata.annotations.get(annotations.WORKLOAD, "")
        rest = Rest(since=at, namespace=claim.namespace, claim=claim.name, workload=workload)
    if rest is None:
        return None
    labels = {key: v for key, v in allocation.metadata.labels.items() if key != OWNER_LABEL}
    unowned = allocation.with_spec(claim=None, next=None, rest=rest)
    return unowned.with_metadata(labels=labels | {RESTING_LABEL: "true"})


def seconds_left(allocation: Allocation, pool: IPPool | None, at: datetime) -> float:
    """By the pool's delay as it is now, so that an edit counts for what already rests."""
    rest = allocation.spec.rest
    if rest is None or pool is None or pool.deleting:
        return 0
    return max(rest.since.timestamp() + pool.reuse_seconds - at.timestamp(), 0)


def may_return_to(allocation: Allocation, claim: ClaimReference, workload: str) -> bool:
    rest = allocation.spec.rest
    if rest is None or allocation.owner or rest.namespace != claim.namespace:
        return False
    return rest.claim == claim.name or (workload != "" and rest.workload == workload)
