"""A standby's next step (rules 18 to 20)."""

from enum import Enum, auto

from podnic.model.objects.claim import Holder, NICClaim, Standby


class Step(Enum):
    WAIT = auto()
    REPORT = auto()
    """The store lacks the standby, or the news that its guest has announced itself."""
    TAKE = auto()
    """The guest runs here, and the claim has no holder that could hand it over."""
    UNMUTE = auto()
    GIVE_UP = auto()


def is_same(one: Holder, other: Holder | None) -> bool:
    """Whether the two are holds of one interface."""
    place = one.node, one.container_id, one.interface
    return other is not None and place == (other.node, other.container_id, other.interface)


def next_step(ours: Standby, claim: NICClaim) -> Step:
    holder, stored = claim.status.holder, claim.status.standby
    if is_same(ours.holder, holder):
        return Step.UNMUTE
    is_replaced = stored and not is_same(ours.holder, stored.holder)
    if is_replaced or (holder and holder.container_id != ours.beside):
        return Step.GIVE_UP
    if holder is None:
        return Step.TAKE if ours.announced else Step.WAIT
    return Step.WAIT if stored and stored.announced == ours.announced else Step.REPORT


def resumed(held: NICClaim, claim: NICClaim | None) -> Standby | None:
    """For a standby that had the hold when it was cut short. None if that has ended for good."""
    holder = held.status.holder
    if holder is None or claim is None:
        return None
    fence = claim.status.fence
    has_lapsed = (
        fence and fence.reason == "LeaseExpired" and claim.status.epoch == held.status.epoch
    )
    goes_on = has_lapsed or is_same(holder, claim.status.holder)
    return Standby(holder=holder, beside="", announced=True) if goes_on else None
