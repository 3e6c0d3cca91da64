"""A fence's warning must outlive its claim, so that the address's next user probes (rule 10)."""

from collections.abc import Sequence
from functools import partial

from podnic.model.base import now
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool, Suspect
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Store, despite_conflicts


def mark_suspects(store: Store, claim: NICClaim) -> None:
    """Call it before deleting a claim. It writes nothing that is known already.

    The VxNet's list is the one that counts. A pool's is for display, and for older daemons.
    """
    status = claim.status
    if status.fence is None or not status.fence.node:
        return
    node, since = status.fence.node, status.idle_since or now()
    suspects = [Suspect(address=str(each), node=node, since=since) for each in claim.ips]
    despite_conflicts(partial(_mark, store, VxNet, status.vxnet, suspects))
    for suspect, pool in zip(suspects, status.pools, strict=False):
        despite_conflicts(partial(_mark, store, IPPool, pool, [suspect]))


def can_forget(store: Store, claim: NICClaim) -> bool:
    """Whether a daemon may remove the claim without losing its fence's warning.

    In a cluster a daemon may not mark suspects, so it leaves such a claim to the controller.
    """
    if claim.status.fence is None or not claim.status.fence.node:
        return True
    if not store.has_cluster:
        mark_suspects(store, claim)
        return True
    marked = {each.address for vxnet in store.list(VxNet) for each in vxnet.status.suspects}
    marked |= {each.address for pool in store.list(IPPool) for each in pool.status.suspects}
    return set(map(str, claim.ips)) <= marked


def _mark(store: Store, kind: type[VxNet | IPPool], name: str, suspects: Sequence[Suspect]) -> None:
    item = store.get(kind, name)
    if item and any(each not in item.status.suspects for each in suspects):
        addresses = {each.address for each in suspects}
        others = (each for each in item.status.suspects if each.address not in addresses)
        store.update_status(item.with_status(suspects=(*others, *suspects)))
