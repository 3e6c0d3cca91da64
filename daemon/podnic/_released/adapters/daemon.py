"""The daemon's parts as they were when each took one context."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from podnic.features.guard import Guards
from podnic.features.lease import LeaseFeature
from podnic.features.service_path import ServicePath, ServicePathFeature
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request
from podnic.ipam.selection.requester import Requester
from podnic.model.attachment import Attachment
from podnic.model.errors import PodnicError
from podnic.model.findings import Finding
from podnic.model.kube.pod import Pod
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import SandboxID
from podnic.net.netns.sandbox import Host, Sandbox
from podnic.node.attach import acquisition, pod_lookup, verbs
from podnic.node.attach.add import Add
from podnic.node.attach.delete import Teardown
from podnic.node.attach.journal import Journal
from podnic.node.attach.key_locks import KeyLocks
from podnic.node.attach.retry import Attempt
from podnic.node.attach.waiting import PendingAdd, WaitingRoom
from podnic.node.cache import Cache
from podnic.node.cni.call import Call
from podnic.node.datapath import Datapath
from podnic.node.doctor.diagnosis import Diagnosis
from podnic.node.prefetch import prefetcher
from podnic.node.prefetch.predictor import Predictor
from podnic.node.recovery import housekeeping, path_repair
from podnic.node.recovery import reconciler as reconciling
from podnic.node.recovery.identity import Identity
from podnic.node.recovery.rebuilding import Rebuilder
from podnic.node.recovery.reconcile_hold import CONFLICT_FIX, HoldReconciler
from podnic.node.server import inspection
from podnic.node.settings import Settings
from podnic.node.status import lease_keeper
from podnic.node.status.heartbeat import Heartbeat
from podnic.node.status.reporter import StatusReporter
from podnic.providers.delegated import DelegatedProvider
from podnic.providers.protocol import Provider
from podnic.providers.qingcloud.addresses import CloudAddresses
from podnic.providers.registry import Providers
from podnic.store.events import Recorder
from podnic.store.protocol import Store

_PROVIDER_METHODS = ("survey", "prepare", "reserve", "keep", "await_arrival", "plug", "unplug")


class _SoleMachine(Identity):
    """Every hold under the node's name counts as this machine's."""

    def __init__(self) -> None:
        self.clash = self.copied = None

    def made(self, sandbox: SandboxID | None) -> bool:
        return True

    def stamped(self, sandbox: SandboxID) -> SandboxID:
        return sandbox

    def refusal(self, seconds: float = 0) -> str:
        return ""


def _completed(provider: Any) -> Provider:
    """A provider that has only the released methods gets the defaults of the others."""
    if Provider in type(provider).__mro__:
        return cast(Provider, provider)
    own = {name: staticmethod(getattr(provider, name)) for name in _PROVIDER_METHODS}
    return cast(Provider, type("Completed", (Provider,), {**own, "COUNTS_NICS": True})())


@dataclass(frozen=True)
class Context:
    node: str
    store: Store
    events: Recorder
    surroundings: Cache
    allocator: Allocator
    cloud_addresses: CloudAddresses
    heartbeat: Heartbeat
    host: Host
    service_path: ServicePath
    providers: Mapping[str, Provider]
    journal: Journal
    turns: KeyLocks
    waiting: WaitingRoom
    reconcile_soon: Callable[[], None]
    nics_changed: Callable[[], None]
    forecast: Predictor | None = None

    def sandbox_of(self, record: Attachment) -> AbstractContextManager[Sandbox | None]:
        return self._parts.datapath.sandbox_of(record)

    @cached_property
    def _parts(self) -> "_Parts":
        return _Parts(self)


class _Parts:
    """Today's parts, made from a context."""

    def __init__(self, c: Context) -> None:
        c.journal.locks = c.turns
        providers = {name: _completed(each) for name, each in c.providers.items()}
        if c.cloud_addresses and "qingcloud" in providers:
            vars(providers["qingcloud"])["bind"] = c.cloud_addresses.bind
        lease = LeaseFeature(lambda seconds: c.heartbeat.grant(seconds))
        features = (lease, ServicePathFeature(c.service_path))
        guards = Guards(c.host, Path("/run/podnic/guards"))
        self.datapath = Datapath(
            c.host, Providers(c.host, providers), features, c.nics_changed, guards
        )
        self.identity = identity = _SoleMachine()
        self.teardown = teardown = Teardown(
            c.store, c.journal, self.datapath, c.allocator, identity, c.waiting, c.reconcile_soon
        )
        self.basics = c.surroundings, c.journal, self.datapath
        self.shared = c.surroundings, c.events, c.journal, self.datapath, c.waiting
        self.steps = acquisition.Acquisition(*self.shared, c.allocator, c.heartbeat, teardown)
        self.add = Add(*self.shared, self.steps, teardown, c.forecast)
        self.holds = HoldReconciler(*self.shared[:4], c.heartbeat, teardown)
        self.rebuilder = Rebuilder(*self.basics, identity, teardown)


@dataclass(frozen=True)
class Acquired:
    record: Attachment
    vxnet: VxNet


def _acquire(context: Context, attempt: Attempt, sandbox: SandboxID) -> Acquired:
    steps = context._parts.steps
    attempt = steps.clear_the_way(attempt)
    plan = steps.plan(attempt)
    intent = steps.open_claim(attempt, sandbox)
    return Acquired(*steps.take_hold(attempt, intent, steps.lock_addresses(attempt, intent, plan)))


@dataclass(frozen=True)
class Acquisition:
    context: Context
    call: Call
    sandbox: SandboxID
    add: PendingAdd
    request: Request
    catalog: Catalog

    def run(self, found: NICClaim | None, owned: Sequence[Allocation] | None = None) -> Acquired:
        attempt = Attempt(self.call, self.add, self.request, self.catalog, found, owned)
        return _acquire(self.context, attempt, self.sandbox)


class ClaimWait:
    def __init__(self, context: Context, call: Call, sandbox: SandboxID, add: PendingAdd) -> None:
        self._context, self._call, self._sandbox, self._add = context, call, sandbox, add

    def acquire(self) -> Acquired:
        adding = self._context._parts.add
        with adding.retry(self._call, self._add) as retry:
            while True:
                try:
                    attempt = adding.with_early_claim(retry.next_attempt())
                    return _acquire(self._context, attempt, self._sandbox)
                except PodnicError as error:
                    retry.wait_or_raise(error)


def bring_up(context: Context, acquired: Acquired, sandbox: Sandbox, add: PendingAdd) -> Attachment:
    parts = context._parts
    record = parts.add.await_nic(acquired.record, add)
    parts.datapath.plug(record, acquired.vxnet, sandbox)
    return parts.datapath.configure(parts.add.probe(record, sandbox), sandbox)


def find_applicant(context: Context, call: Call, *, fresh: bool) -> Requester:
    return pod_lookup.find_requester(context.surroundings, call, fresh=fresh)


def find_pod(context: Context, call: Call, *, fresh: bool) -> Pod:
    return pod_lookup.find_pod(context.surroundings, call, fresh=fresh)


def tear_down(context: Context, record: Attachment, *, ask_store: bool = True) -> bool:
    return context._parts.teardown.tear_down(record, ask_store=ask_store)


def kernel_faults(context: Context, record: Attachment, sandbox: Sandbox) -> list[str]:
    return context._parts.datapath.faults(record, sandbox)


def is_using(record: Attachment, sandbox: Sandbox) -> bool:
    check: Any = Provider.is_using if record.nic else DelegatedProvider.is_using
    return bool(check(None, record, sandbox))


def settle(context: Context, record: Attachment, fresh: NICClaim | None) -> str:
    conflict = context._parts.holds.settle(record, fresh)
    return conflict and f"{conflict}; {CONFLICT_FIX}"


def pod_is_gone(context: Context, record: Attachment) -> bool:
    return context.surroundings.has_lost_pod(record)


def rebuild(context: Context, claim: NICClaim) -> None:
    context._parts.rebuilder.rebuild(claim)


def meant_for_this_node(context: Context) -> Iterator[VxNet]:
    return context.surroundings.vxnets_here()


class Reconciler(reconciling.Reconciler):
    def __init__(self, context: Context, on_pass: Callable[[], None]) -> None:
        p = context._parts
        super().__init__(*p.shared, p.identity, p.teardown, p.holds, p.rebuilder, on_pass)


class Verbs(verbs.Verbs):
    def __init__(self, context: Context, reconciler: Reconciler) -> None:
        p = context._parts
        super().__init__(*p.basics, context.waiting, p.identity, p.add, p.teardown, reconciler)


class Housekeeping(housekeeping.Housekeeping):
    def __init__(self, context: Context) -> None:
        super().__init__(context.surroundings, context.journal)


class LeaseKeeper(lease_keeper.LeaseKeeper):
    def __init__(self, context: Context) -> None:
        super().__init__(*context._parts.basics, context.heartbeat, context._parts.holds)


class PathRepair(path_repair.PathRepair):
    def __init__(self, context: Context) -> None:
        super().__init__(*context._parts.basics)


class Prefetcher(prefetcher.Prefetcher):
    def __init__(self, context: Context, wake: Callable[[], None]) -> None:
        super().__init__(*context._parts.basics, context.forecast, wake)


class Presence(StatusReporter):
    def __init__(self, context: Context, reconciler: Reconciler, instance_id_flag: str) -> None:
        p = context._parts
        super().__init__(*p.basics, context.heartbeat, p.identity, reconciler, instance_id_flag)


def _diagnosis(context: Context, reconciler: Reconciler) -> Diagnosis:
    return Diagnosis(*context._parts.basics, context._parts.identity, reconciler)


def diagnose(context: Context, reconciler: Reconciler) -> Iterator[Finding]:
    return _diagnosis(context, reconciler).diagnose()


class InspectService(inspection.InspectService):
    def __init__(
        self,
        settings: Settings,
        context: Context,
        devices: Provider,
        reconciler: Reconciler,
        presence: Presence,
    ) -> None:
        c, diagnosis = context, _diagnosis(context, reconciler)
        by_name = {name: _completed(each) for name, each in c.providers.items()}
        providers = Providers(c.host, by_name | {"device": devices})
        super().__init__(
            settings, c.surroundings, c.journal, c.waiting, providers, diagnosis, presence
        )
