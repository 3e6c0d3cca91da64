"""Bringing the kernel's rules in line with policy, and reporting what they deny."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from podnic.features import policy_tables
from podnic.features.network_policy import Installed, NetworkPolicyFeature, interface_of
from podnic.features.policy_tables import NOTE_SECONDS, Denial, Interface, Members
from podnic.model.attachment import Attachment
from podnic.model.errors import PodnicError
from podnic.model.values import IP, PROTOCOLS
from podnic.net import nftables
from podnic.net.netlink.framing import KernelError
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Sandbox
from podnic.net.nftables import Table
from podnic.node import metrics
from podnic.node.attach.journal import Journal
from podnic.node.datapath import Datapath
from podnic.node.policy.subjects import Subjects, is_subject
from podnic.node.policy.watches import PeerWatches
from podnic.policy.rules import Isolation, Rule
from podnic.runtime import logs
from podnic.store.events import Recorder

log = logging.getLogger(__name__)

PEERS_SECONDS = 0.7
"""How long an edit waits for the controller to list its new peers, so as to come in one piece."""
_BUSY_SECONDS, _REFUSED_SECONDS = 0.01, 5.0
_PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}


@dataclass
class _Subject:
    isolation: Isolation | None = None
    """What it is held to. None until this run has known that."""
    groups: tuple[str, ...] = ()
    waits_since: float | None = None
    applied: object = None
    """All that its tables were made from."""


class Enforcer:
    """One thread calls `run`."""

    def __init__(
        self,
        mode: str,
        events: Recorder,
        journal: Journal,
        datapath: Datapath,
        feature: NetworkPolicyFeature,
        subjects: Subjects,
        peers: PeerWatches,
        audit_seconds: float,
    ) -> None:
        self._mode, self._events, self._journal, self._datapath = mode, events, journal, datapath
        self._feature, self._subjects, self._peers = feature, subjects, peers
        self._drops, self._audit_seconds = mode == "enforce", audit_seconds
        self._known: dict[int, _Subject] = {}
        self._on_node = Installed(policy_tables.ON_NODE)
        self._egress: dict[Interface, tuple[Rule, ...]] = {}
        self._logged: dict[Denial, float] = {}
        self._audited_at = time.monotonic()
        self._again = audit_seconds

    def run(self) -> float:
        self._again = self._audit_seconds
        records = [each for each in self._journal.records() if is_subject(each)]
        starting = (each for each in records if each.phase in ("Adding", "Standby"))
        if any(self._feature.installed(each.own_link[0]) for each in starting):
            self._retry(_BUSY_SECONDS)  # That ADD is in its last steps.
        running = {each.own_link[0]: each for each in records if each.phase == "Ready"}
        self._known = {index: self._known.get(index) or _Subject() for index in running}
        members = self._decide(running)
        # After a restart, the node's table stays as it is until all that it has is known again.
        if self._on_node.tables is not None or all(map(self._is_settled, running.values())):
            node_ips = self._datapath.host.addresses()
            leaving = {each.own_link[0] for each in records} - running.keys()
            self._set_node(running, leaving, members)
            for index, record in running.items():
                self._set_sandbox(record, self._known[index], node_ips, members)
        if time.monotonic() >= self._audited_at + self._audit_seconds:
            self._audited_at = time.monotonic()
            self._audit(running)
        return min(self._again, max(self._audited_at + self._audit_seconds - time.monotonic(), 0))

    def _retry(self, seconds: float) -> None:
        self._again = min(self._again, seconds)

    def _decide(self, running: dict[int, Attachment]) -> Members:
        wanted = {index: self._subjects.now(record) for index, record in running.items()}
        news = {
            index: (isolation, tuple(sorted(group.name for group in isolation.groups())))
            for index, isolation in wanted.items()
            if isolation is not None and isolation != self._known[index].isolation
        }
        kept = (name for each in self._known.values() for name in each.groups)
        self._peers.keep({*kept, *(name for _, groups in news.values() for name in groups)})
        members, now = self._peers.members(), time.monotonic()
        for index, subject in self._known.items():
            if index not in news:
                subject.waits_since = None
                continue
            isolation, groups = news[index]
            subject.waits_since = subject.waits_since or now
            is_new = subject.isolation is None and self._feature.installed(index)
            is_late = now >= subject.waits_since + PEERS_SECONDS
            # Sets that the kernel may still have from the last run must not be emptied by a guess.
            may_go_on = is_late and (subject.isolation or self._peers.listed.issuperset(groups))
            if is_new or may_go_on or self._peers.complete.issuperset(groups):
                subject.isolation, subject.groups, subject.waits_since = isolation, groups, None
            elif not is_late:
                self._retry(subject.waits_since + PEERS_SECONDS - now)
        return members

    def _is_settled(self, record: Attachment) -> bool:
        subject = self._known[record.own_link[0]]
        return self._subjects.is_known(record) and subject.waits_since is None

    def _set_node(
        self, running: dict[int, Attachment], leaving: set[int], members: Members
    ) -> None:
        """Before the sandboxes, each of which denies its side link until the node judges that."""
        # A pod that is being torn down has its side link until that has been silenced.
        egress = {each: rules for each, rules in self._egress.items() if each.index in leaving}
        egress |= {
            interface_of(running[index]): subject.isolation.egress
            for index, subject in self._known.items()
            if subject.isolation is not None
            and subject.isolation.egress is not None
            and (running[index].may_have_side_link or running[index].via_node)
        }
        try:
            self._on_node.set(self._datapath.host, [self._node_table(egress, members)])
        except KernelError:
            for interface, rules in egress.items():
                if error := self._refusal_of(self._node_table({interface: rules}, members)):
                    egress[interface] = ()
                    if record := running.get(interface.index):
                        self._report(record, error)
            self._on_node.set(self._datapath.host, [self._node_table(egress, members)])
        self._egress = egress

    def _node_table(self, egress: dict[Interface, tuple[Rule, ...]], members: Members) -> Table:
        if not egress:
            return policy_tables.ON_NODE
        return policy_tables.node_table(egress, members, drops=self._drops)

    def _refusal_of(self, table: Table) -> KernelError | None:
        trial = policy_tables.trial_of(table)
        try:
            nftables.install(self._datapath.host, trial)
        except KernelError as error:
            return error
        nftables.remove(self._datapath.host, trial)
        return None

    def _set_sandbox(
        self, record: Attachment, subject: _Subject, node_ips: list[IP], members: Members
    ) -> None:
        if (isolation := subject.isolation) is None:
            return
        sets = [members.get((name, version)) for name in subject.groups for version in (4, 6)]
        if subject.applied == (isolation, node_ips, sets, self._tables_of(record)):
            return
        interface, drops, table = interface_of(record), self._drops, None
        if not isolation.is_open:
            table = policy_tables.sandbox_table(
                interface, isolation, node_ips, members, drops=drops
            )
        with self._entered(record) as sandbox:
            if sandbox is None:
                return
            try:
                self._feature.set(
                    record, sandbox, table, seals=drops and isolation.egress is not None
                )
            except KernelError as error:
                self._report(record, error)
                if drops:
                    self._feature.deny(record, sandbox, isolation)
            else:
                subject.applied = isolation, node_ips, sets, self._tables_of(record)

    def _tables_of(self, record: Attachment) -> object:
        installed = self._feature.installed(record.own_link[0])
        return installed and installed.tables

    def _report(self, record: Attachment, error: KernelError) -> None:
        outcome = "denies all that they isolate" if self._drops else "is not audited"
        message = f"the kernel refuses the rules of its policies, so {record.interface} {outcome}"
        self._events.warning(record.as_pod(), "PolicyNotLoaded", f"{message}: {error}")
        self._retry(_REFUSED_SECONDS)

    def _audit(self, running: dict[int, Attachment]) -> None:
        now = time.monotonic()
        self._logged = {flow: at for flow, at in self._logged.items() if now < at + NOTE_SECONDS}
        by_ip = {ip: record for record in running.values() for ip in record.claim.ips}
        self._inspect(self._on_node, self._datapath.host, by_ip, None)
        for index, record in running.items():
            installed = self._feature.installed(index)
            if installed and any(table.chains for table in installed.tables or ()):
                with self._entered(record) as sandbox:
                    if sandbox:
                        self._inspect(installed, sandbox, by_ip, record)

    def _inspect(
        self,
        installed: Installed,
        namespace: Namespace,
        by_ip: dict[IP, Attachment],
        own: Attachment | None,
    ) -> None:
        for direction, packets, flows in installed.take_denials(namespace):
            metrics.POLICY_DENIALS.labels(direction, self._mode).inc(packets)
            for flow in (each for each in flows if each not in self._logged):
                self._logged[flow] = time.monotonic()
                record = own or by_ip.get(flow.source)
                fields = {
                    "direction": direction,
                    "source": flow.source,
                    "destination": flow.destination,
                    "protocol": _PROTOCOL_NAMES.get(flow.protocol, flow.protocol),
                    "port": flow.port,
                }
                with logs.context(**(record.log_fields() if record else {}), **fields):
                    log.info("policy denied a flow" if self._drops else "policy would deny a flow")
        if installed.repair(namespace):
            log.warning("put back network policy's rules, which were removed or changed")

    @contextmanager
    def _entered(self, record: Attachment) -> Iterator[Sandbox | None]:
        """With the attachment's lock. One pod's fault holds up no other."""
        with self._journal.locks.if_free(record.key) as free, logs.context(**record.log_fields()):
            current = self._journal.get(record.key)
            if not (free and current and current.phase == "Ready" and current.nic == record.nic):
                self._retry(_BUSY_SECONDS)
                yield None
                return
            has_yielded = False
            try:
                with self._datapath.sandbox_of(record) as sandbox:
                    has_yielded = True
                    yield sandbox
            except PodnicError as error:
                log.warning("cannot apply network policy: %s", error)
                self._retry(_REFUSED_SECONDS)
                if not has_yielded:
                    yield None


def remove_all(journal: Journal, datapath: Datapath, feature: NetworkPolicyFeature) -> bool:
    """With policy off, what an earlier run has left. False if a pod was busy."""
    nftables.remove(datapath.host, policy_tables.ON_NODE)
    is_done = True
    for record in filter(is_subject, journal.records()):
        if record.phase == "Ready" and not feature.installed(record.own_link[0]):
            with journal.locks.if_free(record.key) as free, datapath.sandbox_of(record) as sandbox:
                is_done &= free
                if free and sandbox and journal.get(record.key):
                    feature.set(record, sandbox, None, seals=False)
    return is_done
