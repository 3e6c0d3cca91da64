"""ADD, DEL, CHECK, GC and STATUS."""

import logging
from contextlib import nullcontext, suppress
from dataclasses import dataclass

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
from podnic.net.netlink import addresses
from podnic.net.netns.sandbox import Sandbox
from podnic.node.attach.add import Add
from podnic.node.attach.delete import Teardown
from podnic.node.attach.journal import Journal
from podnic.node.attach.pod_lookup import pod_key
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.cache import Cache
from podnic.node.cni import chain
from podnic.node.cni.call import Call
from podnic.node.cni.config import PrevResult
from podnic.node.cni.results import Result, add_result
from podnic.node.datapath import Datapath
from podnic.node.recovery.identity import Identity
from podnic.node.recovery.reconciler import Reconciler
from podnic.runtime import logs
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import Unavailable

log = logging.getLogger(__name__)

RECOVERY_WAIT_SECONDS = 2.0


@dataclass(frozen=True)
class Verbs:
    cache: Cache
    journal: Journal
    datapath: Datapath
    waiting: WaitingRoom
    identity: Identity
    adding: Add
    teardown: Teardown
    reconciler: Reconciler

    def add(self, call: Call, deadline: Deadline) -> Result:
        key, pod, path, _ = call.key, pod_key(call), call.sandbox_path, call.config
        logs.note(pod=str(pod) if pod.name else "")
        with (
            self.datapath.host.open_sandbox(path) as sandbox,
            self.waiting.enter(key, deadline) as add,
            self.journal.locks.wait_for(key, deadline),
        ):
            add.pod = str(pod) if pod.name else ""
            if not self.reconciler.await_recovery(min(deadline.remaining, RECOVERY_WAIT_SECONDS)):
                raise TryAgain(self.reconciler.why_not_recovered)
            if refusal := self.identity.refusal(deadline.remaining):
                raise TryAgain(refusal)
            record = self._already_added(call, sandbox) or self.adding.add(call, sandbox, add)
        logs.note(claim=str(record.claim.key), addresses=record.claim.status.addresses)
        return add_result(call, record)

    def delete(self, call: Call, deadline: Deadline) -> None:
        """It needs only the container id and the interface: the rest is in the journal."""
        try:
            key = call.key
        except InvalidEnvironment:
            if call.container_id and call.interface:
                return  # ADD refuses these names, so there is nothing to undo.
            raise
        self.waiting.cancel(key, "its DEL has arrived")
        if self.journal.get(key) is None:
            self.reconciler.await_recovery(min(deadline.remaining, RECOVERY_WAIT_SECONDS))
        for adopted in self._adopted_in(call):
            self._remove(adopted, deadline)
        self._remove(key, deadline)

    def check(self, call: Call, deadline: Deadline) -> None:
        path, listed = call.sandbox_path, call.config.prev_result
        if listed is None:
            raise InvalidRequest(
                'CHECK needs config key "prevResult"', fix="pass the result of ADD"
            )
        with self.journal.locks.wait_for(call.key, deadline):
            record = self.journal.get(call.key)
            if record is None or not record.is_added or record.sandbox is None:
                raise UnknownContainer(
                    f"container {call.container_id} has no interface {call.interface} from podnic"
                )
            logs.note(**record.log_fields())
            with self.datapath.host.open_sandbox(path) as sandbox:
                if sandbox.id.cookie != record.sandbox.cookie:
                    raise CheckFailed(f"CNI_NETNS {path} is not the namespace that ADD was given")
                faults = self._faults_after_chain(record, sandbox, listed)
                # A chained plugin that changes the MAC or the MTU says so in the result.
                for each in listed.interfaces:
                    if each.get("sandbox") and each.get("name") == call.interface:
                        faults += _changes_to_link(
                            record, sandbox, each.get("mac"), each.get("mtu")
                        )
            faults += self._store_faults(record)
        if faults:
            raise CheckFailed(f"{'; '.join(faults)}", fix="recreate the pod")

    def collect(self, call: Call, deadline: Deadline) -> None:
        network, valid = call.network, call.valid_attachments
        if valid is None:
            return
        self.reconciler.await_recovery(min(deadline.remaining, RECOVERY_WAIT_SECONDS))
        failures = []
        for record in self.journal.records():
            # An ADD in progress is younger than the runtime's list.
            collectable = record.phase != "Adding" and not (record.adopted or record.unplug_fault)
            if collectable and record.network == network and record.key not in valid:
                try:
                    if not call.lists_attachments and self.datapath.is_alive(record):
                        continue
                    with logs.context():
                        self._remove(record.key, deadline)
                        log.info("collected")
                except PodnicError as error:
                    failures.append(f"{record.container_id}/{record.interface}: {error}")
        if failures:
            raise TryAgain(f"GC left {len(failures)} attachments: {'; '.join(failures[:5])}")

    def status(self, call: Call, deadline: Deadline) -> None:
        if not self.reconciler.await_recovery(0):
            raise NotServing(self.reconciler.why_not_recovered)
        if refusal := self.identity.refusal(0):
            raise NotServing(refusal)
        try:
            self.cache.catalog(fresh=True)
        except PodnicError as error:
            raise NotServing(str(error)) from None

    def _already_added(self, call: Call, sandbox: Sandbox) -> Attachment | None:
        """The shim repeats a call whose answer was lost, so a finished ADD is answered again."""
        record = self.journal.get(call.key)
        if record and record.is_added and record.sandbox and self.datapath.is_alive(record):
            is_same = (record.sandbox.cookie, record.network) == (sandbox.id.cookie, call.network)
            if not is_same:
                raise InvalidEnvironment(
                    f"container {call.container_id} already has CNI_IFNAME {call.interface} in "
                    f"{record.sandbox.path} on network {record.network}",
                    fix="DEL it first",
                )
            if not (record.nic and self.datapath.faults_of_pod(record, sandbox)):
                return record
        if record and not self.teardown.tear_down(record):
            raise TryAgain(f"the store has not yet confirmed the release of {record.claim.key}")
        if not call.ipam_type and sandbox.link_named(call.interface):
            raise InvalidEnvironment(
                f"CNI_IFNAME {call.interface} already exists in {call.netns}",
                fix="choose another name",
            )
        return None

    def _faults_after_chain(
        self, record: Attachment, pod: Sandbox, result: PrevResult
    ) -> list[str]:
        if record.phase == "Ready":
            self.datapath.adapt(record)
        followed = chain.followed(record, result)
        unlisted = _unlisted(followed, pod)
        if followed is not record and not unlisted:
            self.journal.put_anyway(followed)
        return self.datapath.faults_of_pod(followed, pod) + unlisted

    def _remove(self, key: AttachmentKey, deadline: Deadline) -> None:
        with self.journal.locks.wait_for(key, deadline):
            if record := self.journal.get(key):
                logs.note(**record.log_fields())
                self.teardown.tear_down(record)

    def _adopted_in(self, call: Call) -> list[AttachmentKey]:
        """An adopted attachment has no container id, so its DEL is known by the sandbox."""
        adopted = [each for each in self.journal.records() if each.adopted]
        with suppress(PodnicError):
            opened = self.datapath.host.open_sandbox(call.sandbox_path) if adopted else None
            with opened or nullcontext():
                here = opened and (opened.id.cookie, call.interface)
                return [
                    r.key for r in adopted if r.sandbox and (r.sandbox.cookie, r.interface) == here
                ]
        return []

    def _store_faults(self, record: Attachment) -> list[str]:
        try:
            claim = self.cache.store.get(NICClaim, record.claim.name, record.claim.namespace)
        except Unavailable:
            return []  # A running pod does not need the store.
        if record.phase == "Standby" or (claim and Hold.on(claim) == record.hold):
            return []
        return [f"the store no longer has this pod as the holder of claim {record.claim.key}"]


def _unlisted(record: Attachment, sandbox: Sandbox) -> list[str]:
    """A later plugin may take an address away, but then out of both the result and the link."""
    if not record.dropped or (link := sandbox.link_named(record.interface)) is None:
        return []
    present = (str(each.ip) for each in addresses.listed(sandbox, link.index))
    return [f"prevResult does not list {ip}" for ip in present if ip in record.dropped]


def _changes_to_link(record: Attachment, sandbox: Sandbox, mac: object, mtu: object) -> list[str]:
    """How the link differs from this MAC and MTU. An empty one is not compared, nor a guest's."""
    link = sandbox.link_at(record.nic.index) if record.nic and not record.for_guest else None
    pairs = (("MAC", link.mac, mac), ("MTU", link.mtu, mtu)) if link else ()
    return [
        f"interface {record.interface} has {what} {found}, not {wanted}"
        for what, found, wanted in pairs
        if wanted and str(found) != str(wanted).lower()
    ]
