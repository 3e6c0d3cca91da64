"""Extending leased addresses, each time only after a heartbeat (rules 12 to 14)."""

import logging
import time

from podnic.features import lease
from podnic.features.lease import Grant
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.errors import PodnicError
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.cni import chain
from podnic.node.datapath import Datapath
from podnic.node.recovery.reconcile_hold import HoldReconciler
from podnic.node.status.heartbeat import Heartbeat
from podnic.runtime import logs
from podnic.runtime.clock import uptime
from podnic.store.events import Recorder
from podnic.store.protocol import Unavailable

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 4
IDLE_SECONDS = 1.0
"""Short enough to notice a new hold with the shortest lease."""
CLOCK_STEP_SECONDS = 1.0


class LeaseKeeper:
    def __init__(
        self,
        cache: Cache,
        journal: Journal,
        datapath: Datapath,
        heartbeat: Heartbeat,
        holds: HoldReconciler,
        events: Recorder | None = None,
    ) -> None:
        self._events = events
        self._cache = cache
        self._journal = journal
        self._datapath = datapath
        self._heartbeat = heartbeat
        self._holds = holds
        self._confirmed: dict[Hold | None, int] = {}
        """The heartbeat streak in which each hold was last seen in the store."""
        self._expiries: dict[AttachmentKey, float] = {}
        self._grant: Grant | None = None
        self._booted_at = _booted_at()

    def run(self) -> float:
        leased = [each for each in self._journal.records() if _needs_extending(each)]
        holds = {record.hold for record in leased}
        self._confirmed = {
            hold: streak for hold, streak in self._confirmed.items() if hold in holds
        }
        self._expiries = {r.key: self._expiries[r.key] for r in leased if r.key in self._expiries}
        lengths = [record.lease_seconds for record in leased]
        if leased and self._is_due(min(lengths), holds):
            self._grant, self._booted_at = None, _booted_at()
            grant = self._heartbeat.grant(max(lengths), renew=True)
            done = [self._extend_locked(record.key, grant) for record in leased]
            self._grant = grant if all(done) else None
        elif not leased:
            self._heartbeat.wind_down(1 / RENEWALS_PER_LEASE)
        return IDLE_SECONDS

    def _is_due(self, shortest: int, holds: set[Hold | None]) -> bool:
        if self._grant is None or holds - self._confirmed.keys():
            return True
        if abs(_booted_at() - self._booted_at) > CLOCK_STEP_SECONDS:
            return True  # A step forward may have carried the guards past their deadline.
        return (
            self._grant.left_of(shortest)
            < shortest * (1 - 1 / RENEWALS_PER_LEASE) + IDLE_SECONDS / 2
        )

    def _extend_locked(self, key: AttachmentKey, grant: Grant) -> bool:
        with self._journal.locks.if_free(key) as free:
            record = self._journal.get(key)
            if not (free and record and _needs_extending(record)):
                return free
            with logs.context(**record.log_fields()):
                try:
                    if confirmed := self._confirm(record, grant):
                        self._extend(confirmed, grant)
                    return bool(confirmed)
                except Unavailable:
                    raise
                except PodnicError as error:
                    log.warning("cannot extend the lease: %s", error)
                    return False

    def _confirm(self, record: Attachment, grant: Grant) -> Attachment | None:
        """The record, once the store has its hold in the grant's term. Else None."""
        if self._confirmed.get(record.hold) == grant.streak:
            return record
        claim = self._cache.store.get(NICClaim, record.claim.name, record.claim.namespace)
        if claim is None or Hold.on(claim) != record.hold:
            self._holds.settle(record, claim)
            return None
        holder = claim.status.holder
        if holder and holder.term != grant.term:
            # This swap races the controller's, which is clearing the old term's holds.
            renewed = claim.with_status(holder=holder.replace(term=grant.term))
            claim = self._cache.store.update_status(renewed, durable=False)
            record = self._journal.put_anyway(record.replace(claim=claim))
        self._confirmed[record.hold] = grant.streak
        return record

    def _extend(self, record: Attachment, grant: Grant) -> None:
        with self._datapath.sandbox_of(record) as sandbox:
            if sandbox:
                if record.routes_seen is None:
                    record = chain.as_cached(record)
                expiry, link = grant.expiry_of(record.lease_seconds), record.as_left().own_link
                is_unbroken = uptime() + 1 < self._expiries.get(record.key, 0)
                had_expired = not is_unbroken and lease.expired_ips(sandbox, *link)
                seen = lease.extend(
                    sandbox, *link, expiry, record.routes_seen, is_unbroken=is_unbroken
                )
                self._datapath.provider_of(record).extend(record, int(expiry - uptime()))
                if seen != record.routes_seen:
                    self._journal.put_anyway(record.replace(routes_seen=seen))
                for feature in self._datapath.features:
                    feature.repair(record, sandbox)
                if had_expired and not lease.expired_ips(sandbox, *link):
                    self._tell_of_gap(record)
                self._expiries[record.key] = expiry

    def _tell_of_gap(self, record: Attachment) -> None:
        """No controller may have been there to see it."""
        if self._events and record.pod_uid:
            message = (
                f"{record.interface} had no network for a while, because its lease was not "
                "renewed in time; it is back"
            )
            self._events.warning(record.as_pod(), "LeaseRenewedLate", message)


def _booted_at() -> float:
    """By the wall clock, so it changes when that is stepped."""
    return time.time() - uptime()


def _needs_extending(record: Attachment) -> bool:
    return record.phase == "Ready" and record.lease_seconds > 0 and record.nic is not None
