"""ADD, DEL, CHECK, GC and STATUS."""

import logging
from contextlib import nullcontext, suppress

from podnic.model import values
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.errors import (
    CheckFailed,
    InvalidEnvironment,
    InvalidRequest,
    NotServing,
    PodnicError,
    TryAgain,
    UnknownContainer,
)
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim
from podnic.net.netns.sandbox import Sandbox
from podnic.node import metrics
from podnic.node.attach.add import bring_up
from podnic.node.attach.delete import tear_down
from podnic.node.attach.pod_lookup import pod_key
from podnic.node.attach.retry import ClaimWait
from podnic.node.attach.waiting import PendingAdd
from podnic.node.cni.call import Call
from podnic.node.cni.results import Result, add_result
from podnic.node.context import Context
from podnic.node.datapath import changes_to_link, kernel_faults
from podnic.node.recovery.reconciler import Reconciler
from podnic.runtime import logs
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import Unavailable

log = logging.getLogger(__name__)

RECOVERY_WAIT_SECONDS = 2.0


class Verbs:
    def __init__(self, context: Context, reconciler: Reconciler) -> None:
        self._context = context
        self._reconciler = reconciler

    def add(self, call: Call, deadline: Deadline) -> Result:
        context = self._context
        key, pod, path, _ = call.key, pod_key(call), call.sandbox_path, call.config
        logs.note(pod=str(pod) if pod.name else "")
        with (
            context.host.open_sandbox(path) as sandbox,
            context.waiting.enter(key, deadline) as add,
            context.key_locks.wait_for(key, deadline),
        ):
            add.pod = str(pod) if pod.name else ""
            if not self._reconciler.await_recovery(min(deadline.remaining, RECOVERY_WAIT_SECONDS)):
                raise TryAgain(self._reconciler.why_not_recovered)
            if context.identity and (refusal := context.identity.refusal(deadline.remaining)):
                raise TryAgain(refusal)
            record = self._already_added(call, sandbox) or self._attach(call, sandbox, add)
        logs.note(claim=str(record.claim.key), addresses=record.claim.status.addresses)
        return add_result(call, record)

    def delete(self, call: Call, deadline: Deadline) -> None:
        """It needs only the container id and the interface: the rest is in the journal."""
        try:
            context, key = self._context, call.key
        except InvalidEnvironment:
            if call.container_id and call.interface:
                return  # ADD refuses these names, so there is nothing to undo.
            raise
        context.waiting.cancel(key, "its DEL has arrived")
        if context.journal.get(key) is None:
            self._reconciler.await_recovery(min(deadline.remaining, RECOVERY_WAIT_SECONDS))
        for adopted in self._adopted_in(call):
            self._remove(adopted, deadline)
        self._remove(key, deadline)

    def check(self, call: Call, deadline: Deadline) -> None:
        path, listed = call.sandbox_path, call.config.prev_result
        if listed is None:
            raise InvalidRequest('CHECK needs config key "prevResult"; pass the result of ADD')
        with self._context.key_locks.wait_for(call.key, deadline):
            record = self._context.journal.get(call.key)
            if record is None or record.phase != "Ready" or record.sandbox is None:
                raise UnknownContainer(
                    f"container {call.container_id} has no interface {call.interface} from podnic"
                )
            logs.note(**record.log_fields())
            with self._context.host.open_sandbox(path) as sandbox:
                if sandbox.id.cookie != record.sandbox.cookie:
                    raise CheckFailed(f"CNI_NETNS {path} is not the namespace that ADD was given")
                faults = kernel_faults(self._context, record, sandbox)
                # A chained plugin that changes the MAC or the MTU says so in the result.
                for each in listed.interfaces:
                    if each.get("sandbox") and each.get("name") == call.interface:
                        faults += changes_to_link(record, sandbox, each.get("mac"), each.get("mtu"))
            faults += _unlisted(record, [each.address for each in listed.ips])
            faults += self._store_faults(record)
        if faults:
            raise CheckFailed(f"{'; '.join(faults)}; recreate the pod")

    def collect(self, call: Call, deadline: Deadline) -> None:
        network, valid = call.network, call.valid_attachments
        if valid is None:
            return
        self._reconciler.await_recovery(min(deadline.remaining, RECOVERY_WAIT_SECONDS))
        failures = []
        for record in self._context.journal.records():
            # An ADD in progress is younger than the runtime's list.
            collectable = record.phase != "Adding" and not record.adopted
            if collectable and record.network == network and record.key not in valid:
                try:
                    with logs.context():
                        self._remove(record.key, deadline)
                        log.info("collected")
                except PodnicError as error:
                    failures.append(f"{record.container_id}/{record.interface}: {error}")
        if failures:
            raise TryAgain(f"GC left {len(failures)} attachments: {'; '.join(failures[:5])}")

    def status(self, call: Call, deadline: Deadline) -> None:
        if not self._reconciler.await_recovery(0):
            raise NotServing(self._reconciler.why_not_recovered)
        if self._context.identity and (refusal := self._context.identity.refusal(0)):
            raise NotServing(refusal)
        try:
            self._context.cache.catalog(fresh=True)
        except PodnicError as error:
            raise NotServing(str(error)) from None

    def _already_added(self, call: Call, sandbox: Sandbox) -> Attachment | None:
        """The shim repeats a call whose answer was lost, so a finished ADD is answered again."""
        context = self._context
        record = context.journal.get(call.key)
        if (
            record
            and record.phase == "Ready"
            and record.sandbox
            and context.host.is_alive(record.sandbox)
        ):
            is_same = (record.sandbox.cookie, record.network) == (sandbox.id.cookie, call.network)
            if not is_same:
                raise InvalidEnvironment(
                    f"container {call.container_id} already has CNI_IFNAME {call.interface} in "
                    f"{record.sandbox.path} on network {record.network}; DEL it first"
                )
            if not (record.nic and kernel_faults(context, record, sandbox)):
                return record
        if record and not tear_down(context, record):
            raise TryAgain(f"the store has not yet confirmed the release of {record.claim.key}")
        if not call.ipam_type and sandbox.link_named(call.interface):
            raise InvalidEnvironment(
                f"CNI_IFNAME {call.interface} already exists in {call.netns}; choose another name"
            )
        return None

    def _attach(self, call: Call, sandbox: Sandbox, add: PendingAdd) -> Attachment:
        context = self._context
        try:
            with metrics.Stopwatch("claim"):
                acquired = ClaimWait(context, call, sandbox.id, add).acquire()
            if context.predictor:
                context.predictor.learn(call, acquired.record)
            record = bring_up(context, acquired, sandbox, add)
            return context.journal.put(record.replace(phase="Ready", made_claim=False))
        except Exception as error:
            self._roll_back(call.key, ask_store=not isinstance(error, Unavailable))
            raise

    def _roll_back(self, key: AttachmentKey, *, ask_store: bool) -> None:
        try:
            if record := self._context.journal.get(key):
                tear_down(self._context, record, ask_store=ask_store)
        except PodnicError as error:
            log.warning("undoing the ADD failed, and will be tried again: %s", error)
            self._context.reconcile_soon()

    def _remove(self, key: AttachmentKey, deadline: Deadline) -> None:
        with self._context.key_locks.wait_for(key, deadline):
            if record := self._context.journal.get(key):
                logs.note(**record.log_fields())
                tear_down(self._context, record)

    def _adopted_in(self, call: Call) -> list[AttachmentKey]:
        """An adopted attachment has no container id, so its DEL is known by the sandbox."""
        adopted = [each for each in self._context.journal.records() if each.adopted]
        with suppress(PodnicError):
            opened = self._context.host.open_sandbox(call.sandbox_path) if adopted else None
            with opened or nullcontext():
                here = opened and (opened.id.cookie, call.interface)
                return [
                    r.key for r in adopted if r.sandbox and (r.sandbox.cookie, r.interface) == here
                ]
        return []

    def _store_faults(self, record: Attachment) -> list[str]:
        try:
            claim = self._context.store.get(NICClaim, record.claim.name, record.claim.namespace)
        except Unavailable:
            return []  # A running pod does not need the store.
        if claim and Hold.on(claim) == record.hold:
            return []
        return [f"the store no longer has this pod as the holder of claim {record.claim.key}"]


def _unlisted(record: Attachment, listed: list[str]) -> list[str]:
    try:
        ips = set(map(values.host_of, listed))
    except ValueError as error:
        raise InvalidRequest(f'config key "prevResult.ips": {error}') from None
    return [f"prevResult does not list {ip}" for ip in record.claim.ips if ip not in ips]
