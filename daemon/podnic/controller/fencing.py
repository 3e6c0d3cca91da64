"""Ending a hold without its holder's word."""

from contextlib import suppress

from podnic.controller import metrics
from podnic.ipam import claims, orphans
from podnic.model import holds
from podnic.model.base import now
from podnic.model.claim import FenceReason, NICClaim
from podnic.model.pool import IPPool, Suspect
from podnic.store.protocol import Conflict, Store

MAX_SUSPECTS = 2048
"""A large pool may never reuse them, and must still fit in the store. The oldest go first."""


def end_hold(store: Store, claim: NICClaim, reason: FenceReason) -> NICClaim:
    """Fence the hold that this version of the claim shows, or raise Conflict.

    The caller reads the claim first and its evidence afterwards (rule 9), so that the evidence is
    about this hold and no later one.
    """
    fenced = store.update_status(holds.fence(claim, reason, now()))
    metrics.FENCED.labels(reason).inc()
    if not fenced.retained or fenced.deleting:
        # The hold has ended either way. The claim was taken again, or retention will remove it.
        with suppress(Conflict):
            discard(store, fenced)
    return fenced


def discard(store: Store, claim: NICClaim) -> None:
    """Delete this version of an unheld claim and free its addresses, or raise Conflict."""
    mark_suspects(store, claim)
    claims.remove(store, claim)
    orphans.free_orphans_of(store, claim.uid)


def mark_suspects(store: Store, claim: NICClaim) -> None:
    """Leave a fence's warning in the pools, where it outlives the claim (rule 10)."""
    fence = claim.status.fence
    if fence is None:
        return
    for address, pool_name in zip(claim.ips, claim.status.pools, strict=False):
        since = claim.status.idle_since or now()
        suspect = Suspect(address=str(address), node=fence.node, since=since)
        pool = store.get(IPPool, pool_name)
        if pool and suspect not in pool.status.suspects:
            others = (each for each in pool.status.suspects if each.address != suspect.address)
            store.update_status(pool.with_status(suspects=(*others, suspect)[-MAX_SUSPECTS:]))
