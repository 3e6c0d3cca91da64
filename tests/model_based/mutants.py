"""Each function patches one of the design's rules out of the product."""

from podnic.controller import dead_nodes, fencing
from podnic.ipam import claims, orphans
from podnic.model.allocation import Allocation
from podnic.model.claim import NICClaim
from podnic.model.cluster import Node
from podnic.model.holds import Hold
from podnic.store.protocol import Gone, Unavailable


def latest(store, claim):
    if current := store.get(NICClaim, claim.name, claim.namespace):
        return current
    raise Gone(claim.name)


def rule_1_undo_a_write_that_timed_out(patch):
    take = claims.take

    def take_or_undo(store, claim, holder, binds):
        try:
            return take(store, claim, holder, binds=binds)
        except Unavailable:
            for allocation in orphans.owned_by(store, claim.uid) if binds else ():
                store.delete(allocation)
            raise

    patch.setattr(claims, "take", take_or_undo)


def rule_2_free_on_the_word_of_a_cache(patch):
    def cached_owner(store, allocation):
        cached = store.list(NICClaim, stale_ok=True)
        return next((claim for claim in cached if claim.key == allocation.owner.key), None)

    patch.setattr(orphans, "_read_owner", cached_owner)


def rule_2_delete_without_a_precondition(patch):
    def free_by_name(store, allocation):
        if not orphans.is_orphan(allocation, orphans._read_owner(store, allocation)):
            return False
        if current := store.get(Allocation, allocation.name):
            store.delete(current)
        return bool(current)

    patch.setattr(orphans, "free_if_orphan", free_by_name)


def rule_5_take_without_comparing(patch):
    take = claims.take

    def overwrite(store, claim, holder, binds):
        return take(
            store, claim.replace(metadata=latest(store, claim).metadata), holder, binds=binds
        )

    patch.setattr(claims, "take", overwrite)


def rule_6_release_whatever_hold_there_is(patch):
    release = claims.release

    def release_by_name(store, key, hold, **options):
        claim = store.get(NICClaim, key.name, key.namespace)
        return release(store, key, (claim and Hold.on(claim)) or hold, **options)

    patch.setattr(claims, "release", release_by_name)


def rule_9_fence_on_evidence_from_a_cache(patch):
    def fence(store, key):
        dead = {node.name for node in store.list(Node, stale_ok=True) if node.out_of_service}
        claim = store.get(NICClaim, key.name, key.namespace)
        if claim and claim.status.holder and claim.status.holder.node in dead:
            fencing.end_hold(store, claim, "OutOfService")

    patch.setattr(dead_nodes, "fence_if_dead", fence)


def rule_9_fence_a_later_version_than_was_judged(patch):
    def end_latest_hold(store, claim, reason):
        current = latest(store, claim)
        return fencing.end_hold(store, current, reason) if current.status.holder else None

    patch.setattr(dead_nodes, "end_hold", end_latest_hold)
