"""Both sides of a live migration's hand-over (rules 19 and 20). Each step can be repeated."""

import logging
from collections.abc import Callable
from contextlib import suppress

from podnic.features import guest
from podnic.ipam import history
from podnic.ipam.claiming import claims
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.base import Key, now
from podnic.model.errors import PodnicError
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.lifecycle.holds import Hold
from podnic.model.lifecycle.migration import Step, next_step, resumed
from podnic.model.objects.claim import Holder, NICClaim, Standby
from podnic.net import interfaces
from podnic.net.netns.sandbox import Sandbox
from podnic.node.attach.add import Add
from podnic.node.recovery.rebuilding import Rebuilder
from podnic.runtime import logs
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import Conflict, Refused, Selector, Unavailable

log = logging.getLogger(__name__)

_BUSY_SECONDS, _LOOK_SECONDS, _STORE_SECONDS = 0.005, 1.0, 10.0


class Migrations:
    def __init__(self, add: Add, rebuilder: Rebuilder, wake: Callable[[], None]) -> None:
        """A standby's hand-over is the second half of its ADD, so it works with `add`'s parts."""
        self._add, self._rebuilder, self._wake = add, rebuilder, wake
        self._cache, self._journal, self._datapath = add.cache, add.journal, add.datapath
        self._store = add.cache.store
        self._listeners: dict[AttachmentKey, guest.Listener] = {}
        self._has_looked_for_lost = False
        add.cache.held.listen(self._on_claim)

    def run(self) -> float | None:
        self._find_lost()
        waits = []
        for record in self._journal.records():
            if record.phase == "Standby":
                waits.append(self._locked(record, self._receive))
            elif record.for_guest and self._is_called(record, self._seen(record.claim.key)):
                waits.append(self._locked(record, self._hand_over))
        for key in list(self._listeners):
            if not ((current := self._journal.get(key)) and current.phase == "Standby"):
                self._listeners.pop(key).close()
        return min(waits, default=None)

    def close(self) -> None:
        for listener in list(self._listeners.values()):
            listener.close()

    def _locked(self, seen: Attachment, step: Callable[[Attachment], None]) -> float:
        """The seconds until the next look."""
        with self._journal.locks.if_free(seen.key) as free, logs.context(**seen.log_fields()):
            try:
                if free and (record := self._journal.get(seen.key)) and record.phase == seen.phase:
                    step(record)
            except Conflict:
                return _BUSY_SECONDS
            except PodnicError as error:
                self._tell(seen, f"the hand-over of {seen.interface} is held up: {error}")
                return _LOOK_SECONDS / 5 if isinstance(error, Unavailable) else _LOOK_SECONDS
        return _LOOK_SECONDS if free else _BUSY_SECONDS

    # The source

    def _hand_over(self, record: Attachment) -> None:
        """The teardown silences first. Its release then makes the standby the holder."""
        claim = self._read(record)
        if (
            claim
            and claim.heir
            and self._is_called(record, claim)
            and self._exists(claim.heir, claim)
        ):
            log.info("handing the claim to node %s, where its guest now runs", claim.heir.node)
            self._add.teardown.tear_down(record, ended_by="Migrated")

    def _is_called(self, record: Attachment, claim: NICClaim | None) -> bool:
        return bool(
            claim and claim.heir and record.phase == "Ready" and Hold.on(claim) == record.hold
        )

    def _exists(self, heir: Holder, claim: NICClaim) -> bool:
        """A node's word alone does not silence a running machine."""
        if not self._store.has_cluster:
            return True
        pod = self._store.get(Pod, heir.pod, claim.namespace) if heir.pod else None
        return pod is not None and pod.node == heir.node and not is_gone(pod, heir.pod_uid)

    # The target

    def _receive(self, record: Attachment) -> None:
        with self._datapath.sandbox_of(record) as guard:
            if guard is None:
                return  # The reconciler tears it down.
            if record.key not in self._listeners:
                self._listeners[record.key] = guest.Listener(guard, self._wake)
            if (ours := record.standby) and not ours.announced and guest.has_announced(guard):
                ours = ours.replace(announced=True)
                record = record.replace(claim=record.claim.with_status(standby=ours))
                self._journal.put_anyway(record)
            claim, step = self._read(record), Step.GIVE_UP
            ours = ours or resumed(record.claim, claim)
            if claim and ours and claim.uid == record.claim.uid:
                step = Step.GIVE_UP if self._cache.has_lost_pod(record) else next_step(ours, claim)
            if claim and ours and step in (Step.REPORT, Step.TAKE):
                claim = self._write(record, claim, ours, step)
            if claim and step in (Step.TAKE, Step.UNMUTE):
                self._unmute(record, claim, guard)
        if step is Step.GIVE_UP:
            self._add.teardown.tear_down(record)
            why = f"the pod or claim {record.claim.key} is gone, or another pod has the claim"
            self._tell(record, f"took {record.interface} away: {why}")

    def _write(self, record: Attachment, claim: NICClaim, ours: Standby, step: Step) -> NICClaim:
        holder = self._in_term(record, ours.holder)
        if step is Step.TAKE:
            return claims.take(self._store, claim, holder.replace(since=now()))
        reported = claim.with_status(standby=ours.replace(holder=holder))
        return self._store.update_status(reported, durable=False)

    def _unmute(self, record: Attachment, claim: NICClaim, guard: Sandbox) -> None:
        holder, provider = claim.status.holder, self._datapath.provider_of(record)
        assert holder is not None
        assert record.nic is not None
        if (current := self._in_term(record, holder)) != holder:  # As in rule 13.
            claim = self._store.update_status(claim.with_status(holder=current), durable=False)
        nic = provider.await_arrival(record.nic, claim, Deadline(_STORE_SECONDS))
        record = self._journal.put_anyway(record.replace(claim=claim, nic=nic))
        if claim.status.fence:  # An earlier probe may have been cut short.
            interfaces.lower(guard, nic.index, record.mac)
        record = self._datapath.configure(self._add.probe(record, guard), guard)
        record = self._journal.put_anyway(record.replace(phase="Ready"))
        if entry := record.entry():
            history.tell(entry)

    def _in_term(self, record: Attachment, holder: Holder) -> Holder:
        term = self._add.acquisition.term_for(record.lease_seconds)
        return holder if term is None else holder.replace(term=term)

    def _find_lost(self) -> None:
        """A guard that the journal does not know may be a standby's."""
        if self._has_looked_for_lost:
            return
        known = {record.nic.index for record in self._journal.records() if record.nic}
        if self._datapath.guards.indexes() - known:
            here = Selector(fields={"status.standby.holder.node": self._cache.node_name})
            with suppress(Refused):  # The CRD is too old to have any.
                for claim in self._store.list(NICClaim, here, stale_ok=True):
                    self._rebuild(claim)
        self._has_looked_for_lost = True

    def _rebuild(self, claim: NICClaim) -> None:
        if standby := claim.status.standby:
            key = AttachmentKey(standby.holder.container_id, standby.holder.interface)
            with self._journal.locks.if_free(key) as free:
                if free and self._journal.get(key) is None:
                    self._rebuilder.rebuild_standby(claim, standby)

    # Both

    def _read(self, record: Attachment) -> NICClaim | None:
        return self._store.get(NICClaim, record.claim.name, record.claim.namespace)

    def _seen(self, key: Key) -> NICClaim | None:
        return self._cache.held.get(key.name, key.namespace)

    def _tell(self, record: Attachment, message: str) -> None:
        if record.pod and record.pod_uid:
            self._add.events.warning(record.as_pod(), "MigrationFailed", message)
        else:
            log.warning("%s", message)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        nic = new.status.holder.nic if new and new.status.holder else None
        if nic and nic.for_guest:
            self._wake()
