"""Rule 11's exception: writing a running pod's hold into a store that has forgotten it."""

from podnic.ipam.allocation import locks, orphans
from podnic.ipam.allocation.rivals import Taken, refuse_shared, seize, taken_by
from podnic.ipam.claiming import claims, deletion
from podnic.ipam.selection.catalog import Catalog
from podnic.model.base import Metadata
from podnic.model.objects.claim import Holder, NICClaim
from podnic.store.protocol import Conflict, Store


def write_back(store: Store, ours: NICClaim, fresh: NICClaim | None, holder: Holder) -> NICClaim:
    """Return the claim as stored. Raises Taken if an address is another's, or Conflict."""
    if fresh and fresh.deleting and not fresh.status.holder and fresh.status.fence:
        deletion.finish_deletion(store, fresh)
        raise Conflict(f"claim {ours.key} was being deleted, and will be created again")
    if ours.status.cloud_nic and not (fresh and fresh.status.cloud_nic == ours.status.cloud_nic):
        raise Taken(f"claim {ours.key} no longer has CloudNIC {ours.status.cloud_nic}")
    claim = fresh or store.create(_blank(ours))
    try:
        for wanted in locks.needed_by(claim.replace(status=ours.status)):
            found = seize(store, wanted)
            if found.is_resting:  # A pod that runs with it comes before any delay.
                found = store.update(found.owned_by(claim.reference))
            if found.owner != claim.reference:
                raise taken_by([found], claim.reference)
        wire = Catalog.read(store).wire(ours.status.vxnet)
        refuse_shared(store, claim.replace(status=ours.status), wire)
    except Taken:
        if fresh is None:
            claims.remove(store, claim)
            orphans.free_orphans_of(store, claim.uid)
        raise
    # A lapsed hold is taken anew, so that nothing which named the old one applies to it.
    epoch = max(ours.status.epoch, claim.status.epoch + 1)
    history, standby = claim.status.history, claim.status.standby
    if standby and standby.beside != holder.container_id:
        standby = None  # It is from another hold's time, and may be this very sandbox.
    status = ours.status.replace(
        holder=holder, epoch=epoch, fence=None, history=history, standby=standby
    )
    return store.update_status(claim.replace(status=status))


def _blank(ours: NICClaim) -> NICClaim:
    kept = ours.metadata
    metadata = Metadata(
        name=kept.name, namespace=kept.namespace, labels=kept.labels, annotations=kept.annotations
    )
    return deletion.protected(NICClaim(metadata=metadata, spec=ours.spec))
