"""Settling one running attachment with the store (rule 11)."""

import logging
from dataclasses import dataclass

from podnic.ipam import history
from podnic.ipam.allocation.rivals import Taken
from podnic.ipam.claiming.restoration import write_back
from podnic.model.attachment import Attachment
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.hold_log import HoldEntry
from podnic.node.attach.delete import Teardown
from podnic.node.attach.journal import Journal
from podnic.node.cache import Cache
from podnic.node.datapath import Datapath
from podnic.node.recovery.verdicts import Verdict, agrees, is_restoring, judge
from podnic.node.status.heartbeat import Heartbeat
from podnic.store.events import Recorder

log = logging.getLogger(__name__)

CONFLICT_FIX = "delete one of the two"


@dataclass(frozen=True)
class HoldReconciler:
    cache: Cache
    events: Recorder
    journal: Journal
    datapath: Datapath
    heartbeat: Heartbeat
    teardown: Teardown

    def settle(self, record: Attachment, fresh: NICClaim | None) -> str:
        """With the attachment's lock: keep it, write its hold back, or tear it down.

        `fresh` was read under that lock. Returns the conflict, if one remains for the operator.
        """
        if self.cache.has_lost_pod(record):
            log.warning("taking the interface away: its pod is gone")
            self.teardown.tear_down(record)
            return ""
        if agrees(record.claim, fresh):
            return ""
        catalog = self.cache.catalog(fresh=True)
        pools = catalog.pools.values()
        verdict = judge(record.claim, fresh, pools, catalog.suspects(record.claim.status.vxnet))
        if fresh and verdict is Verdict.KEEP:
            self.journal.put_anyway(record.replace(claim=fresh))
            return ""
        if verdict is Verdict.SILENCE or not self._is_using(record):
            return self._end(record, "the store has ended its hold")
        conflict = f"claim {record.claim.key} has another holder or other addresses in the store"
        if verdict is Verdict.WRITE_BACK:
            try:
                self._write_back(record, fresh)
            except Taken as taken:
                conflict = taken.reason
            else:
                return ""
        # The cloud itself keeps a NIC, and so its address, in one place.
        if is_restoring(record.claim, pools) or record.claim.status.cloud_nic:
            addresses = ", ".join(map(str, record.claim.ips))
            pod = record.pod or record.container_id
            return f"pod {pod} runs with {addresses}, but {conflict}"
        return self._end(record, conflict)

    def _is_using(self, record: Attachment) -> bool:
        with self.datapath.sandbox_of(record) as sandbox:
            return sandbox is not None and self.datapath.provider_of(record).is_using(
                record, sandbox
            )

    def _write_back(self, record: Attachment, fresh: NICClaim | None) -> None:
        holder = record.claim.status.holder
        assert holder is not None
        if record.lease_seconds:
            holder = holder.replace(term=self.heartbeat.grant(record.lease_seconds).term)
        stored = write_back(self.cache.store, record.claim, fresh, holder)
        self.journal.put_anyway(record.replace(claim=stored))
        log.warning("wrote the hold back to the store")
        history.tell(HoldEntry.of(stored, holder))

    def _end(self, record: Attachment, why: str) -> str:
        """The pod may still exist, and its owner has to hear why it has no network."""
        self.teardown.tear_down(record)
        message = f"took {record.interface} away: {why}; recreate the pod"
        if record.pod and record.pod_uid:
            self.events.warning(record.as_pod(), "InterfaceRemoved", message)
        else:
            log.warning("%s", message)
        return ""
