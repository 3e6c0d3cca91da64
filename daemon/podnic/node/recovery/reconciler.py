"""Making journal, kernel and store agree: at start, at intervals, and when something changes."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import partial

from podnic.ipam.claiming import claims
from podnic.model.attachment import Attachment, AttachmentKey, key_of_holder
from podnic.model.base import now
from podnic.model.errors import PodnicError
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.node.attach.delete import Teardown
from podnic.node.attach.journal import Journal
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.recovery.identity import Identity
from podnic.node.recovery.rebuilding import Rebuilder
from podnic.node.recovery.reconcile_hold import CONFLICT_FIX, HoldReconciler
from podnic.node.recovery.verdicts import agrees
from podnic.node.status.drift import Drift
from podnic.runtime import logs
from podnic.store.events import Recorder
from podnic.store.protocol import Conflict, Unavailable

log = logging.getLogger(__name__)

BUSY_RETRY_SECONDS = 1.0


class Reconciler:
    def __init__(
        self,
        cache: Cache,
        events: Recorder,
        journal: Journal,
        datapath: Datapath,
        waiting: WaitingRoom,
        identity: Identity,
        teardown: Teardown,
        holds: HoldReconciler,
        rebuilder: Rebuilder,
        on_pass: Callable[[], None],
    ) -> None:
        """`on_pass` is called when a pass has something new to publish."""
        self._cache, self._events, self._journal = cache, events, journal
        self._datapath, self._waiting, self._identity = datapath, waiting, identity
        self._teardown, self._holds, self._rebuilder = teardown, holds, rebuilder
        self._on_pass = on_pass
        self._drift = Drift(cache, events)
        self._recovered = threading.Event()
        self._distrusted = True
        self._look_again = False
        self._awaited: set[tuple[str, int]] = set()
        self._listed_at: datetime | None = None
        self.why_not_recovered = "the daemon is still comparing its journal with the store"
        self.conflicts: dict[AttachmentKey, str] = {}
        self.reconciled_at: datetime | None = None
        self.last_progress = time.monotonic()
        self._unchecked = {each.key: rebuilder.take_over(each) for each in self._journal.records()}
        """Records from disk, which may be stale or damaged. No pass acts on their word alone."""
        self._claims = cache.held
        self._claims.listen(self._on_claim)
        if self._cache.pods:
            self._cache.pods.listen(self._on_pod)

    def await_recovery(self, seconds: float) -> bool:
        """Whether the store's holds on this node have been seen since the start."""
        return self._recovered.wait(seconds)

    def distrust_watches(self) -> None:
        """The store may have been restored or edited, so the next pass reads it afresh."""
        self._distrusted = True
        self._teardown.reconcile_soon()

    def close(self) -> None:
        """If the node is shutting down, this is the last chance to let its dead pods move."""
        records = self._journal.records()
        try:
            if self._recovered.is_set() and not all(map(self._is_running, records)):
                self.run()
        except PodnicError as error:
            log.warning("some holds stay until the next start: %s", error)
        finally:
            self._claims.close()

    def run(self) -> float | None:
        self._look_again = False
        self.last_progress = time.monotonic()
        for record in self._checked_records():
            if record.phase != "Releasing" and not self._is_running(record):
                self._locked(record.key, self._finish_in_kernel, record.log_fields())
        try:
            self._compare_with_store()
        except PodnicError as error:
            self._distrusted = True
            self.why_not_recovered = f"the daemon has not yet been able to read its holds: {error}"
            raise
        # No event tells of a sandbox's death, and a pod may be waiting for just that.
        is_awaited = any(claim.status.wanted_by for claim in self._claims.items())
        return BUSY_RETRY_SECONDS if self._look_again or is_awaited else None

    def _compare_with_store(self) -> None:
        began = now()
        fresh = self._is_awaited_anew() or self._distrusted or not self._claims.synced.is_set()
        fresh = fresh or bool(self._unchecked)
        self._distrusted = False
        expected = (record.claim.key for record in self._journal.records())
        listed = self._cache.read_held(expected) if fresh else self._claims.items()
        knows = self._datapath.providers.knows
        listed = [each for each in listed if each.status.holder and knows(each.status.holder.nic)]
        held = {Hold.on(claim): claim for claim in listed}
        self._listed_at = began if fresh else self._listed_at
        before = dict(self.conflicts), self.reconciled_at
        self._check_records(listed)
        # Silencing comes before anything else.
        for record in sorted(self._checked_records(), key=lambda each: each.hold in held):
            if record.phase == "Releasing":
                self._locked(record.key, self._replay_release, record.log_fields())
            elif record.phase == "Ready" and (
                not agrees(record.claim, held.get(record.hold)) or self._cache.has_lost_pod(record)
            ):
                self._locked(record.key, self._settle, record.log_fields())
            else:
                self.conflicts.pop(record.key, None)
        journalled = {record.hold for record in self._journal.records()}
        for hold, claim in held.items():
            if hold not in journalled and key_of_holder(claim) not in self._journal.unknown:
                fields = {"claim": str(claim.key)}
                self._locked(key_of_holder(claim), partial(self._rebuild, claim), fields)
        self.conflicts = {k: v for k, v in self.conflicts.items() if self._journal.get(k)}
        if not self._look_again:
            self.reconciled_at = self._listed_at
        self._recovered.set()
        if fresh or (self.conflicts, self.reconciled_at) != before:
            self._on_pass()
        try:
            self._drift.report(self._journal.records(), held)
        except Conflict:
            self._look_again = True

    def _is_awaited_anew(self) -> bool:
        """A restore and a VxNet's deletion wait for `reconciled_at`. One fresh pass serves each."""
        catalog = self._cache.catalog()
        waiting = [
            *(pool for pool in catalog.pools.values() if pool.spec.paused),
            *(each for each in catalog.vxnets.values() if each.deleting and each.status.suspects),
        ]
        awaited = {(each.uid, each.metadata.generation) for each in waiting}
        is_new, self._awaited = bool(awaited - self._awaited), awaited
        return is_new

    def _checked_records(self) -> list[Attachment]:
        records = self._journal.records()
        return [each for each in records if self._unchecked.get(each.key) is not each]

    def _check_records(self, listed: list[NICClaim]) -> None:
        by_key = defaultdict(list)
        for claim in listed:
            by_key[key_of_holder(claim)].append(claim)
        for key, record in list(self._unchecked.items()):
            self._locked(key, partial(self._check, by_key[key]), record.log_fields())

    def _check(self, held: list[NICClaim], key: AttachmentKey) -> None:
        record = self._unchecked[key]
        if self._journal.get(key) is record:
            self._rebuilder.correct(record, held)
        del self._unchecked[key]
        if (now_is := self._journal.get(key)) and now_is.phase != "Releasing":
            self._finish_in_kernel(key)

    def _is_running(self, record: Attachment) -> bool:
        return record.is_added and self._datapath.is_alive(record)

    def _locked(
        self, key: AttachmentKey, step: Callable[[AttachmentKey], None], fields: dict[str, str]
    ) -> None:
        """One attachment's fault does not stall the others, but an outage ends the pass."""
        self.last_progress = time.monotonic()
        with self._journal.locks.if_free(key) as free, logs.context(**fields):
            try:
                if free:
                    step(key)
                elif not self._waiting.has(key):
                    self._look_again = True
            except Unavailable:
                raise
            except Exception as error:
                log.warning("%s", error, exc_info=not isinstance(error, PodnicError))
                self._look_again = True

    def _finish_in_kernel(self, key: AttachmentKey) -> None:
        record = self._journal.get(key)
        if record and not self._is_running(record):
            why = "its sandbox is dead" if record.is_added else f"it was left {record.phase}"
            if not record.unplug_fault:
                log.info("tearing the attachment down: %s", why)
            self._teardown.tear_down(record, ask_store=False)

    def _replay_release(self, key: AttachmentKey) -> None:
        record = self._journal.get(key)
        if record and record.phase == "Releasing" and not self._teardown.tear_down(record):
            self._look_again = True

    def _settle(self, key: AttachmentKey) -> None:
        record = self._journal.get(key)
        if record and record.phase == "Ready":
            conflict = self._holds.settle(record, self._read(record.claim))
            if conflict and self.conflicts.get(key) != conflict:
                log.error("conflict: %s; %s", conflict, CONFLICT_FIX)
            self.conflicts = {k: v for k, v in {**self.conflicts, key: conflict}.items() if v}

    def _rebuild(self, seen: NICClaim, key: AttachmentKey) -> None:
        claim, record = self._read(seen), self._journal.get(key)
        hold = Hold.on(seen)
        if claim is None or hold is None or Hold.on(claim) != hold:
            return
        identity = self._identity
        sandbox = claim.sandbox
        if not self._identity.made(sandbox):
            identity.refer(hold)
        elif record is None:
            # Nothing tells which machine an adopted address is on, but the node's name.
            if sandbox or not identity.refusal():
                self._rebuilder.rebuild(claim)
        elif sandbox and record.claim.key != claim.key and key not in self._unchecked:
            # A late write of an earlier ADD under this key, whose link is long gone.
            claims.release(self._cache.store, claim.key, hold)

    def _read(self, claim: NICClaim) -> NICClaim | None:
        return self._cache.store.get(NICClaim, claim.name, claim.namespace)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        """Most changes are this daemon's own, and need no pass."""
        journal = self._journal
        if old and old.status.holder and not agrees(old, new):
            record = journal.get(key_of_holder(old))
            if record and record.hold == Hold.on(old) and record.phase in ("Adding", "Ready"):
                self._teardown.reconcile_soon()
        if new and new.status.holder:
            newly_wanted = new.status.wanted_by and not (old and old.status.wanted_by)
            record = journal.get(key_of_holder(new))
            is_edited = record and record.hold == Hold.on(new) and not agrees(record.claim, new)
            if newly_wanted or record is None or is_edited:
                self._teardown.reconcile_soon()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.finished or new.uid != old.uid):
            uids = {record.pod_uid for record in self._journal.records()}
            holders = (claim.status.holder for claim in self._claims.items())
            if old.uid in uids or any(holder and holder.pod_uid == old.uid for holder in holders):
                self._teardown.reconcile_soon()
