"""ADD, from the call to an address that answers."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from podnic.ipam import history
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.errors import PodnicError, TryAgain
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.vxnet import VxNet
from podnic.net.netns.sandbox import Sandbox
from podnic.node import metrics
from podnic.node.attach import guests
from podnic.node.attach.acquisition import Acquisition
from podnic.node.attach.delete import Teardown
from podnic.node.attach.journal import Journal
from podnic.node.attach.retry import Attempt, Retry
from podnic.node.attach.waiting import PendingAdd, WaitingRoom
from podnic.node.cache import Cache
from podnic.node.cni.call import Call
from podnic.node.datapath import Datapath
from podnic.node.prefetch.predictor import Predictor
from podnic.providers.protocol import UnfitNIC
from podnic.store.events import Recorder
from podnic.store.protocol import Conflict, Unavailable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Add:
    cache: Cache
    events: Recorder
    journal: Journal
    datapath: Datapath
    waiting: WaitingRoom
    acquisition: Acquisition
    teardown: Teardown
    predictor: Predictor | None
    """None without a cluster, where nothing tells of a pod before its ADD."""
    on_standby: Callable[[], None] = lambda: None

    def add(self, call: Call, sandbox: Sandbox, pending: PendingAdd) -> Attachment:
        """Each step is in the journal before it is taken, so `tear_down` can undo any of them."""
        steps = self.acquisition
        try:
            with metrics.Stopwatch("claim"), self.retry(call, pending) as retry:
                while True:
                    try:
                        attempt = self.with_early_claim(retry.next_attempt())
                        if guests.stands_by(attempt, self.cache.node_name):
                            record, vxnet = steps.stand_by(attempt, sandbox.id)
                            break
                        attempt = steps.clear_the_way(attempt)
                        plan = steps.plan(attempt)
                        intent = steps.open_claim(attempt, sandbox.id)
                        draft = steps.lock_addresses(attempt, intent, plan)
                        record, vxnet = steps.take_hold(attempt, intent, draft)
                        break
                    except PodnicError as error:
                        retry.wait_or_raise(error)
            if record.standby:
                return self.mute(record, vxnet, sandbox)
            if self.predictor:
                self.predictor.learn(call, record)
            record = self.await_nic(record, pending)
            with self.datapath.place_for(record, sandbox) as place:
                self.datapath.plug(record, vxnet, place)
                record = self.probe(record, place)
                record = self.datapath.configure(record, place)
            record = self.journal.put(record.replace(phase="Ready", made_claim=False))
        except Exception as error:
            self._roll_back(call.key, ask_store=not isinstance(error, Unavailable))
            if isinstance(error, UnfitNIC) and not pending.deadline.over:
                log.warning("trying another NIC: %s", error)
                return self.add(call, sandbox, pending)
            raise
        if entry := record.entry():
            history.tell(entry)
        return record

    def mute(self, record: Attachment, vxnet: VxNet, sandbox: Sandbox) -> Attachment:
        """A standby's ADD ends here. `node/migration` does the rest when the guest has come."""
        with self.datapath.place_for(record, sandbox) as guard:
            self.datapath.plug(record, vxnet, guard)
            record = self.datapath.stand_by(record, guard)
        record = self.journal.put(record.replace(phase="Standby"))
        self.on_standby()
        return record

    def retry(self, call: Call, pending: PendingAdd) -> Retry:
        nudge = self.teardown.reconcile_soon
        return Retry(self.cache, self.events, self.waiting, nudge, call, pending)

    def with_early_claim(self, attempt: Attempt) -> Attempt:
        is_new = attempt.found is None
        early = self.predictor.take(attempt.request) if self.predictor and is_new else None
        return replace(attempt, found=early.claim, owned=early.allocations) if early else attempt

    def await_nic(self, record: Attachment, pending: PendingAdd) -> Attachment:
        if record.nic is None:
            return record
        if name := record.claim.status.cloud_nic:
            self.waiting.admit(pending, f"CloudNIC {name} is on its way here")
        with metrics.Stopwatch("arrival"):
            provider = self.datapath.provider_of(record)
            nic = provider.await_arrival(record.nic, record.claim, pending.deadline)
        pending.reason = ""
        return record if nic == record.nic else self.journal.put(record.replace(nic=nic))

    def probe(self, record: Attachment, sandbox: Sandbox) -> Attachment:
        """Rule 10. The fence stays on the claim until a probe has come back clean."""
        claim = record.claim
        if claim.status.fence is None:
            return record
        with metrics.Stopwatch("probe"):
            answers = self.datapath.provider_of(record).probe(record, sandbox)
        for answer in answers or ():
            suspect = claim.status.fence.node
            where = f"if that is on node {suspect}, power it off; " if suspect else ""
            raise TryAgain(
                f"{answer.address} of claim {claim.key} is in use: {answer.mac} answers for it",
                fix=f"{where}remove the address from that host, or exclude it from the pool",
            )
        return record if answers is None else record.replace(claim=self._clear_fence(claim))

    def _clear_fence(self, held: NICClaim) -> NICClaim:
        store = self.cache.store
        claim: NICClaim | None = held
        for _ in range(10):
            if claim is None or Hold.on(claim) != Hold.on(held):
                break
            try:
                return store.update_status(claim.with_status(fence=None), durable=False)
            except Conflict:
                claim = store.get(NICClaim, held.name, held.namespace)
        raise TryAgain(f"claim {held.key} was taken away during ADD", fix="try again")

    def _roll_back(self, key: AttachmentKey, *, ask_store: bool) -> None:
        try:
            if record := self.journal.get(key):
                self.teardown.tear_down(record, ask_store=ask_store)
        except PodnicError as error:
            log.warning("undoing the ADD failed, and will be tried again: %s", error)
            self.teardown.reconcile_soon()
