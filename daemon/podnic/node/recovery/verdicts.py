"""Rule 11 as a decision: what a node does about an address that the store may have moved."""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import chain

from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool, Suspect


class Verdict(Enum):
    KEEP = auto()
    """The store has this sandbox as the holder."""
    WRITE_BACK = auto()
    """The store has forgotten the hold, or it lapsed and nobody has come for it."""
    CONTESTED = auto()
    """Two histories disagree, which only a restored store brings about."""
    SILENCE = auto()


def agrees(ours: NICClaim, stored: NICClaim | None) -> bool:
    """Whether the store has the same hold on the same addresses."""

    def terms(claim: NICClaim) -> object:
        status = claim.status
        mac = "" if status.cloud_nic else status.mac  # A lost cloud NIC is replaced.
        return Hold.on(claim), status.vxnet, status.addresses, mac

    return stored is not None and terms(stored) == terms(ours)


def judge(
    ours: NICClaim,
    fresh: NICClaim | None,
    pools: Iterable[IPPool],
    suspects: Iterable[Suspect] = (),
) -> Verdict:
    """`ours` is the claim as this node holds it, and `fresh` as the store has it now."""
    holder = ours.status.holder
    assert holder is not None
    is_leased = holder.term is not None
    if fresh and Hold.on(fresh) == Hold.on(ours) and not agrees(ours, fresh):
        return Verdict.WRITE_BACK  # Somebody has edited the status.
    if fresh and _same_sandbox(ours, fresh):
        is_behind = fresh.uid == ours.uid and fresh.status.epoch < ours.status.epoch
        return Verdict.WRITE_BACK if is_behind else Verdict.KEEP
    if fresh is None or fresh.uid != ours.uid:
        if not is_leased and _was_fenced(ours, holder.node, pools, suspects):
            return Verdict.SILENCE
        return Verdict.WRITE_BACK if fresh is None or _is_vacant(fresh, ours) else Verdict.CONTESTED
    if fresh.status.epoch != ours.status.epoch:
        return Verdict.WRITE_BACK if fresh.status.epoch < ours.status.epoch else Verdict.SILENCE
    if fresh.status.holder:
        return Verdict.CONTESTED
    lapsed = fresh.status.fence and fresh.status.fence.reason == "LeaseExpired"
    return Verdict.WRITE_BACK if is_leased and lapsed else Verdict.SILENCE


def is_restoring(ours: NICClaim, pools: Iterable[IPPool]) -> bool:
    """While its pool is paused, a contested pod keeps running and the operator decides."""
    return any(pool.spec.paused for pool in pools if pool.name in ours.status.pools)


def _same_sandbox(ours: NICClaim, fresh: NICClaim) -> bool:
    """Also after a write-back whose answer was lost, when the claim's UID or epoch is new."""
    mine, theirs = ours.status.holder, fresh.status.holder
    if mine is None or theirs is None or fresh.ips != ours.ips:
        return False
    return mine.replace(term=None) == theirs.replace(term=None)


def _was_fenced(
    ours: NICClaim, node: str, pools: Iterable[IPPool], suspects: Iterable[Suspect]
) -> bool:
    addresses = set(map(str, ours.ips))
    own = (pool.status.suspects for pool in pools if pool.name in ours.status.pools)
    return any(each.node == node and each.address in addresses for each in chain(suspects, *own))


def _is_vacant(namesake: NICClaim, ours: NICClaim) -> bool:
    """Whether a claim of the same name, as `podnic apply` restores one, can stand for ours."""
    status = namesake.status
    if status.holder or status.fence:
        return False
    if status.addresses:
        return (status.vxnet, namesake.ips) == (ours.status.vxnet, ours.ips)
    return not namesake.spec.ips or bool(set(namesake.spec.ips) & set(map(str, ours.ips)))
