"""A claim's transitions. Each returns the next version, to be written by compare-and-swap."""

from dataclasses import dataclass
from datetime import datetime

from podnic.model.base import without_condition
from podnic.model.objects.claim import Fence, FenceReason, Holder, NICClaim, PastHold
from podnic.model.objects.readiness import UP_TO_DATE

HISTORY_LENGTH = 5


@dataclass(frozen=True)
class Hold:
    """Names one hold of one claim, so that a late release cannot end a later one."""

    claim_uid: str
    epoch: int
    node: str
    container_id: str
    interface: str

    @classmethod
    def on(cls, claim: NICClaim) -> "Hold | None":
        holder = claim.status.holder
        if holder is None:
            return None
        epoch = claim.status.epoch
        return cls(claim.uid, epoch, holder.node, holder.container_id, holder.interface)


def bind(
    claim: NICClaim, vxnet: str, addresses: dict[str, str], mac: str, cloud_nic: str = ""
) -> NICClaim:
    """Give the claim its addresses (CIDR to pool name), which happens once in its life."""
    if claim.status.addresses:
        raise ValueError(f"claim {claim.key} already has addresses")
    return claim.with_status(
        phase="Retained",
        vxnet=vxnet,
        addresses=tuple(addresses),
        pools=tuple(addresses.values()),
        mac=mac,
        cloud_nic=cloud_nic,
        conditions=(),
    )


def take(claim: NICClaim, holder: Holder) -> NICClaim:
    if claim.status.holder or not claim.status.addresses:
        raise ValueError(f"claim {claim.key} is held, or has no addresses")
    return claim.with_status(
        phase="Held",
        holder=holder,
        epoch=claim.status.epoch + 1,
        standby=None,
        wanted_by=None,
        idle_since=None,
        orphaned_since=None,
    )


def release(claim: NICClaim, at: datetime) -> NICClaim:
    """End the hold on its holder's word that the sandbox is silent."""
    return _end_hold(claim, at, "Migrated" if claim.heir else "Released")


def fence(claim: NICClaim, reason: FenceReason, at: datetime) -> NICClaim:
    """End the hold without its holder's word."""
    ended = _end_hold(claim, at, reason)
    return ended.with_status(fence=Fence(reason=reason, node=ended.status.history[-1].node))


def _end_hold(claim: NICClaim, at: datetime, ended_by: str) -> NICClaim:
    holder = claim.status.holder
    if holder is None:
        raise ValueError(f"claim {claim.key} is not held")
    past = PastHold(
        node=holder.node,
        pod=holder.pod,
        podUID=holder.pod_uid,
        since=holder.since,
        until=at,
        ended_by=ended_by,
    )
    history = (*claim.status.history, past)[-HISTORY_LENGTH:]
    conditions = without_condition(claim.status.conditions, UP_TO_DATE)
    ended = claim.with_status(
        phase="Retained", holder=None, idle_since=at, history=history, conditions=conditions
    )
    return take(ended, claim.heir.replace(since=at)) if claim.heir else ended
