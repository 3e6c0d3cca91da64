"""The one way back, for DEL, GC, a failed ADD and recovery. Every step can be repeated."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from podnic.ipam import history
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.orphans import PoolReader
from podnic.ipam.claiming import claims
from podnic.model.attachment import Attachment
from podnic.model.base import Key, now
from podnic.model.errors import PodnicError
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.net.netns.sandbox import Sandbox
from podnic.node import metrics
from podnic.node.attach.journal import Journal
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.datapath import Datapath
from podnic.node.recovery.identity import Identity
from podnic.store.protocol import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teardown:
    store: Store
    journal: Journal
    datapath: Datapath
    allocator: Allocator
    identity: Identity
    waiting: WaitingRoom
    reconcile_soon: Callable[[], None]
    pools: PoolReader | None = None
    seen: Callable[[Key], NICClaim | None] = lambda key: None

    def tear_down(
        self, record: Attachment, *, ask_store: bool = True, ended_by: str = "Released"
    ) -> bool:
        """Undo an attachment whose lock the caller has. False if the store has yet to hear of it.

        The claim is released as soon as the sandbox is silent, so that the next pod does not wait
        for the kernel's slow part.
        """
        if record.phase == "Releasing":
            released = ask_store and self._release(record)
        else:
            if record.phase == "Ready" and (entry := record.entry()):
                entry = entry.replace(until=now(), ended_by=ended_by)
                self.journal.note_ended(entry)
                history.tell(entry)
            record = self.journal.put_anyway(record.replace(phase="Leaving"))
            with self.datapath.sandbox_of(record) as sandbox:
                self.datapath.silence(record, sandbox)
                released = ask_store and self._release(record)
                if not self._unplug(record, sandbox) and record.unplug_fault:
                    return False
        if released:
            self.journal.forget(record.key)
        elif record.phase != "Releasing":
            self.journal.put_anyway(record.replace(phase="Releasing"))
            self.reconcile_soon()
        self.waiting.wake_all()
        return released

    def _unplug(self, record: Attachment, sandbox: Sandbox | None) -> bool:
        """A silent NIC keeps no claim and fails no DEL. Each pass tries to restore it again."""
        try:
            self.datapath.unplug(record, sandbox)
        except PodnicError as error:
            if str(error) != record.unplug_fault:
                log.warning("the NIC stays down until it can be restored: %s", error)
            self.journal.put_anyway(record.left_over(str(error)))
            return False
        return True

    @metrics.PHASE_SECONDS.labels("release").time()
    def _release(self, record: Attachment) -> bool:
        store, claim = self.store, record.claim
        if not self.identity.made(record.sandbox):
            # The journal may be a copy, and the sandbox alive on the machine that it came from.
            if record.hold:
                self.identity.refer(record.hold)
            return True
        try:
            if hold := record.hold:
                discard, seen = record.made_claim, self.seen(claim.key)
                freed = claims.release(
                    store, claim.key, hold, discard=discard, pools=self.pools, seen=seen
                )
                self._remember(freed)
            if standby := record.standby:
                self._remember(claims.withdraw(store, claim.key, standby.holder))
            if record.made_claim:
                self._remember(claims.discard_unused(store, claim.key, claim.uid))
        except PodnicError as error:
            log.warning("the release will be replayed: %s", error)
            return False
        self.waiting.wake_all()
        return True

    def _remember(self, freed: list[Allocation]) -> None:
        for allocation in freed:
            if not allocation.is_mac:
                self.allocator.was_freed(allocation)
                self.journal.note_freed(allocation.spec.vxnet, allocation.spec.address)
