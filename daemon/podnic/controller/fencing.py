"""Ending a hold without its holder's word."""

import logging
from contextlib import suppress

from podnic.controller import metrics
from podnic.ipam import history
from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.suspects import mark_suspects
from podnic.ipam.claiming import claims
from podnic.model.base import now
from podnic.model.lifecycle import holds
from podnic.model.objects.claim import FenceReason, NICClaim
from podnic.model.objects.hold_log import HoldEntry
from podnic.store.protocol import Conflict, Refused, Store

log = logging.getLogger(__name__)


def end_hold(store: Store, claim: NICClaim, reason: FenceReason) -> NICClaim:
    """Fence the hold that this version of the claim shows, or raise Conflict.

    The caller reads the claim first and its evidence afterwards (rule 9), so that the evidence is
    about this hold and no later one.
    """
    fenced = holds.fence(claim, reason, now())
    entry = HoldEntry.of(fenced, fenced.status.history[-1])
    # First, since the claim may go with its hold. Should the hold last, its real end will count.
    try:
        history.write_page(store, entry.node, [entry])
    except Refused as error:
        log.warning("the end of this hold will be missing from the history: %s", error)
    fenced = store.update_status(fenced)
    history.tell(entry)
    metrics.FENCED.labels(reason).inc()
    if not claim.status.standby and (not fenced.retained or fenced.deleting):
        # The hold has ended either way. The claim was taken again, or retention will remove it.
        with suppress(Conflict):
            discard(store, fenced)
    return fenced


def discard(store: Store, claim: NICClaim) -> None:
    """Delete this version of an unheld claim and free its addresses, or raise Conflict."""
    mark_suspects(store, claim)
    claims.remove(store, claim)
    orphans.free_orphans_of(store, claim.uid, was_used=bool(claim.status.addresses))
