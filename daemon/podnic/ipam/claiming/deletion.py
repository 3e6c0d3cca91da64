"""Rule 3: the finalizer keeps a held claim, a used pool and a used VxNet."""

from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.suspects import mark_suspects
from podnic.model.base import FINALIZER, Resource
from podnic.model.objects.allocation import POOL_LABEL, Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import R, Selector, Store


def protected(item: R) -> R:
    if FINALIZER in item.metadata.finalizers:
        return item
    return item.with_metadata(finalizers=(*item.metadata.finalizers, FINALIZER))


def unprotected(item: R) -> R:
    return item.with_metadata(
        finalizers=tuple(f for f in item.metadata.finalizers if f != FINALIZER)
    )


def finish_deletion(store: Store, item: Resource) -> str:
    """Let go of an object that is being deleted, or return what keeps it.

    Raises Conflict if the object has changed since it was read.
    """
    if not item.deleting:
        raise ValueError(f"{item.KIND} {item.key} is not being deleted")
    if FINALIZER in item.metadata.finalizers:
        if user := user_of(store, item):
            return user
        if isinstance(item, NICClaim):
            mark_suspects(store, item)
        if isinstance(item, IPPool):
            orphans.end_rests(store)
        store.update(unprotected(item))
    if others := unprotected(item).metadata.finalizers:
        return f"finalizer {others[0]} is still set"
    if isinstance(item, NICClaim):
        orphans.free_orphans_of(store, item.uid, was_used=bool(item.status.addresses))
    return ""


def user_of(store: Store, item: Resource) -> str:
    """What still needs the object, in words. Empty if nothing does."""
    if isinstance(item, NICClaim) and (holder := item.status.holder):
        return f"pod {holder.pod or holder.container_id} on node {holder.node} holds it"
    if isinstance(item, NICClaim) and (standby := item.status.standby):
        return f"its virtual machine is migrating to node {standby.holder.node}"
    if isinstance(item, IPPool):
        used = store.list(Allocation, Selector(labels={POOL_LABEL: item.name}))
        # The rests of a pool that is being deleted are over.
        used = [a for a in used if not (a.is_resting and item.deleting)]
        if used:
            return f"{len(used)} of its addresses are allocated, such as {used[0].spec.address}"
    if isinstance(item, VxNet):
        pools = [pool.name for pool in store.list(IPPool) if pool.spec.vxnet == item.name]
        if pools:
            return f"pool {', '.join(pools)} is on it"
        # Their pool may have been removed by force.
        if claims := store.list(NICClaim, Selector(fields={"status.vxnet": item.name})):
            return f"{len(claims)} of the claims in `podnic get claims -A` have an address on it"
        # Its suspects would go with it, and a VxNet of the same name would not probe for them.
        for suspect in item.status.suspects:
            node = store.get(NICNode, suspect.node)
            if node and not (
                node.status.reconciled_at and node.status.reconciled_at > suspect.since
            ):
                return (
                    f"node {suspect.node} may still use {suspect.address}; start its daemon, "
                    "or delete its NICNode once it is off"
                )
    return ""
