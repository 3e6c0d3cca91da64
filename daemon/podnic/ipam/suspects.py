"""A fence's warning must outlive its claim, so that the address's next user probes (rule 10)."""

from podnic.model.base import now
from podnic.model.claim import NICClaim
from podnic.model.pool import IPPool, Suspect
from podnic.store.protocol import Store


def mark_suspects(store: Store, claim: NICClaim) -> None:
    """Call it before deleting a claim. It writes nothing if the pools know already."""
    fence = claim.status.fence
    if fence is None or not fence.node:
        return
    for address, pool_name in zip(claim.ips, claim.status.pools, strict=False):
        since = claim.status.idle_since or now()
        suspect = Suspect(address=str(address), node=fence.node, since=since)
        pool = store.get(IPPool, pool_name)
        if pool and suspect not in pool.status.suspects:
            others = (each for each in pool.status.suspects if each.address != suspect.address)
            store.update_status(pool.with_status(suspects=(*others, suspect)))
