"""Creating, taking and releasing claims in the store."""

from contextlib import suppress

from podnic.ipam.allocation import orphans, suspects
from podnic.ipam.claiming import deletion
from podnic.model.base import FINALIZER, Key, now
from podnic.model.lifecycle import holds
from podnic.model.lifecycle.holds import Hold
from podnic.model.lifecycle.migration import is_same
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, Holder, NICClaim
from podnic.store.protocol import AlreadyExists, Conflict, Store

ATTEMPTS = 20


def ensure(store: Store, template: NICClaim) -> NICClaim:
    """The stored claim of the template's name, created if there is none."""
    for _ in range(ATTEMPTS):
        if claim := store.get(NICClaim, template.name, template.namespace):
            return claim
        try:
            return store.create(template, durable=False)
        except AlreadyExists:
            continue
    raise Conflict(f"claim {template.key} keeps being created and deleted", fix="try again")


def take(store: Store, claim: NICClaim, holder: Holder, *, binds: bool = False) -> NICClaim:
    """Rule 5: swap the holder in on the version that had none, or raise Conflict.

    Pass `binds` for a draft, whose addresses are written with the hold. Only then is the write
    synced: a power cut that loses a hold also ends its sandbox.
    """
    return store.update_status(holds.take(claim, holder), durable=binds and claim.retained)


def release(
    store: Store,
    key: Key,
    hold: Hold,
    *,
    discard: bool = False,
    pools: orphans.PoolReader | None = None,
    seen: NICClaim | None = None,
) -> list[Allocation]:
    """Rule 6: end this very hold, and return the addresses that this freed. Idempotent.

    The sandbox must be silent. With `discard`, a claim that nobody else has held goes too.
    `seen` spares a read if it is still the stored version, which the swap checks.
    """
    for attempt in range(ATTEMPTS):
        may_be_current = not attempt and seen and Hold.on(seen) == hold
        claim = seen if may_be_current else store.get(NICClaim, key.name, key.namespace)
        try:
            if claim and Hold.on(claim) == hold:
                first_hold = claim.status.epoch == 1
                stays = claim.retained and not claim.deleting and not (discard and first_hold)
                if stays or claim.status.standby or not suspects.can_forget(store, claim):
                    store.update_status(holds.release(claim, now()), durable=False)
                    return []
                remove(store, claim)
                was_used = not (discard and first_hold)
                return orphans.free_addresses_of(store, claim, was_used=was_used, pools=pools)
        except Conflict:
            continue
        return orphans.free_orphans_of(store, hold.claim_uid)
    raise Conflict(f"claim {key} keeps changing", fix="its release will be tried again")


def withdraw(store: Store, key: Key, standby: Holder) -> list[Allocation]:
    """End a standby whose sandbox is silent, or the hold that it has just been given."""
    for _ in range(ATTEMPTS):
        claim = store.get(NICClaim, key.name, key.namespace)
        if claim and (hold := Hold.on(claim)) and is_same(standby, claim.status.holder):
            return release(store, key, hold)
        with suppress(Conflict):
            if claim and claim.status.standby and is_same(standby, claim.status.standby.holder):
                store.update_status(claim.with_status(standby=None), durable=False)
            return []
    raise Conflict(f"claim {key} keeps changing", fix="its release will be tried again")


def discard_unused(store: Store, key: Key, uid: str = "") -> list[Allocation]:
    """Undo the creation of an on-demand claim that no pod has ever held. Idempotent."""
    claim = store.get(NICClaim, key.name, key.namespace)
    is_ours = claim and ON_DEMAND_LABEL in claim.metadata.labels and uid in ("", claim.uid)
    if claim and is_ours and claim.status.epoch == 0:
        remove(store, claim)
        return orphans.free_orphans_of(store, claim.uid, was_used=False)
    return orphans.free_orphans_of(store, uid) if uid else []


def remove(store: Store, claim: NICClaim) -> None:
    """Delete this version of a claim that no sandbox uses, or raise Conflict.

    The mark comes first. Without its finalizer, a claim that still stood could be taken by a pod
    and then deleted from under it.
    """
    if claim.status.holder and deletion.unprotected(claim).metadata.finalizers:
        # Somebody else's finalizer will keep the object, which must then not look held.
        claim = store.update_status(holds.release(claim, now()), durable=False)
    if not claim.deleting:
        marked = store.delete(claim, same_version=True, durable=False)
        if FINALIZER not in claim.metadata.finalizers:
            return
        marked = marked or store.get(NICClaim, claim.name, claim.namespace)
        if marked is None or marked.uid != claim.uid or Hold.on(marked) != Hold.on(claim):
            return
        claim = marked
    store.update(deletion.unprotected(claim), durable=False)
