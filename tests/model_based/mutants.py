"""Each function patches one of the design's rules out of the product."""

from dataclasses import replace

from podnic.controller import fencing
from podnic.controller.reconcilers import dead_nodes, retention
from podnic.controller.reconcilers.terms import Terms
from podnic.ipam.allocation import allocator, orphans, suspects
from podnic.ipam.claiming import claims, early_claims, transfer
from podnic.ipam.claiming.early_claims import EarlyClaims
from podnic.ipam.selection.catalog import Catalog
from podnic.model.kube.core import Node
from podnic.model.lifecycle import resting
from podnic.model.lifecycle.holds import Hold
from podnic.model.lifecycle.migration import Step
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.node import migration
from podnic.node.attach import acquisition, add
from podnic.node.datapath import Datapath
from podnic.node.status.heartbeat import Heartbeat
from podnic.node.status.lease_keeper import LeaseKeeper
from podnic.store.protocol import Gone, Unavailable
from tests.model_based.kernel import clock


def latest(store, claim):
    if current := store.get(NICClaim, claim.name, claim.namespace):
        return current
    raise Gone(claim.name)


def transfer_without_naming_the_heir(patch):
    patch.setattr(transfer, "_promise", lambda *_: None)


def free_an_address_without_its_rest(patch):
    patch.setattr(orphans, "_rested", lambda *_: None)


def let_any_workload_end_a_rest(patch):
    patch.setattr(resting, "may_return_to", lambda allocation, *_: allocation.is_resting)


def offer_reserved_addresses(patch):
    patch.setattr(Catalog, "reserved_in", lambda *_: [])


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

    patch.setattr(orphans, "owner_of", cached_owner)


def rule_2_delete_without_a_precondition(patch):
    def free_by_name(store, allocation, **_):
        if not orphans.is_orphan(allocation, orphans.owner_of(store, allocation)):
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


def rule_10_take_without_probing(patch):
    patch.setattr(add.Add, "probe", lambda self, record, sandbox: record)


def rule_10_forget_a_fence_with_its_claim(patch):
    patch.setattr(fencing, "mark_suspects", lambda *_: None)


def rule_10_let_a_daemon_remove_a_fenced_claim(patch):
    patch.setattr(suspects, "can_forget", lambda *_: True)


def rule_10_read_the_suspects_before_the_lock(patch):
    patch.setattr(acquisition.Acquisition, "reread", lambda self, attempt, _: attempt.catalog)


def rule_10_heed_only_the_suspects_of_the_own_pool(patch):
    def by_pool(claim, pools, catalog):
        return reason_to_probe(claim, pools)

    reason_to_probe = acquisition.reason_to_probe
    patch.setattr(acquisition, "reason_to_probe", by_pool)


def rule_10_offer_an_early_claim_without_reading_the_suspects(patch):
    patch.setattr(early_claims, "_is_up_to_date", lambda *_: True)


def lock_an_address_only_in_its_pool(patch):
    def seize_from_other_pools(store, wanted):
        found = seize(store, wanted)
        if found.spec.pool == wanted.spec.pool:
            return found
        return store.update(found.owned_by(wanted.owner))

    seize = allocator.seize
    patch.setattr(allocator, "seize", seize_from_other_pools)


def look_at_a_twin_vxnet_only_before_the_lock(patch):
    patch.setattr(acquisition, "refuse_shared", lambda *_: None)


def rule_12_count_a_lease_from_the_reply(patch):
    grant = Heartbeat.grant

    def grant_from_now(self, *arguments, **options):
        before = self._grant
        granted = grant(self, *arguments, **options)
        return granted if granted is before else replace(granted, sent_at=clock.now)

    patch.setattr(Heartbeat, "grant", grant_from_now)


def rule_13_end_a_later_term_than_was_timed(patch):
    reconcile = Terms.reconcile

    def end_latest(self, key):
        if heard := self._last_heard.get(key):
            self._last_heard[key] = self.store.get(NICNode, key.name), heard[1]
        return reconcile(self, key)

    patch.setattr(Terms, "reconcile", end_latest)


def rule_13_extend_without_taking_the_claim_again(patch):
    patch.setattr(LeaseKeeper, "_confirm", lambda self, record, grant: record)


def discard_an_early_claim_that_a_pod_has_taken(patch):
    def discard(self, guess):
        key, guess.offer = guess.request.template.key, None
        if claim := self._store.get(NICClaim, key.name, key.namespace):
            claims.remove(self._store, claim)
        self.forget(key)

    patch.setattr(EarlyClaims, "_discard", discard)


def expire_a_later_version_than_was_idle(patch):
    expire = retention.expire
    patch.setattr(retention, "expire", lambda store, claim: expire(store, latest(store, claim)))


def rule_18_bring_a_standby_to_life_at_once(patch):
    patch.setattr(Datapath, "stand_by", Datapath.configure)


def rule_19_hand_over_to_a_standby_without_a_guest(patch):
    heir = property(lambda claim: claim.status.standby and claim.status.standby.holder)
    patch.setattr(NICClaim, "heir", heir)


def rule_19_swap_the_holder_before_silencing(patch):
    hand_over = migration.Migrations._hand_over

    def swap_first(self, record):
        claims.release(self._store, record.claim.key, record.hold)
        hand_over(self, record)

    patch.setattr(migration.Migrations, "_hand_over", swap_first)


def rule_20_unmute_on_the_guests_word(patch):
    next_step = migration.next_step

    def hasty(ours, claim):
        return Step.UNMUTE if ours.announced and claim.status.holder else next_step(ours, claim)

    patch.setattr(migration, "next_step", hasty)
