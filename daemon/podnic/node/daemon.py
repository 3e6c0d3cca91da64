"""Putting the daemon together, starting it, and stopping it without touching a pod."""

import fcntl
import logging
import os
import resource
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

from podnic.features import overlay
from podnic.features.bandwidth import BandwidthFeature
from podnic.features.guard import GuardFeature, Guards
from podnic.features.host_ports import HostPortsFeature
from podnic.features.lease import LeaseFeature
from podnic.features.secondary import SecondaryFeature
from podnic.features.service_path import ServicePath, ServicePathFeature
from podnic.features.service_source import ServiceSourceFeature
from podnic.features.source_check import SourceCheckFeature
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.search import RecentlyFreed
from podnic.ipam.claiming.early_claims import EarlyClaims
from podnic.model.errors import InvalidRequest, IOFailure, PodnicError
from podnic.net.netns.sandbox import Host
from podnic.node import metrics
from podnic.node.attach.acquisition import Acquisition
from podnic.node.attach.add import Add
from podnic.node.attach.delete import Teardown
from podnic.node.attach.journal import Journal
from podnic.node.attach.verbs import Verbs
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.cache import Cache
from podnic.node.cni import conflist
from podnic.node.datapath import Datapath
from podnic.node.doctor.diagnosis import Diagnosis
from podnic.node.migration import Migrations
from podnic.node.policy.policing import Policing
from podnic.node.prefetch.predictor import Predictor
from podnic.node.prefetch.prefetcher import Prefetcher
from podnic.node.recovery.chain_watch import ChainWatch
from podnic.node.recovery.housekeeping import Housekeeping
from podnic.node.recovery.identity import WAIT_SECONDS, Identity
from podnic.node.recovery.lock_watch import LockWatch
from podnic.node.recovery.path_repair import PathRepair
from podnic.node.recovery.rebuilding import Rebuilder
from podnic.node.recovery.reconcile_hold import HoldReconciler
from podnic.node.recovery.reconciler import Reconciler
from podnic.node.recovery.roll_call import RollCall
from podnic.node.server.dispatch import Dispatcher
from podnic.node.server.grpc_server import CNIService, Server, refuse_foreign_listener
from podnic.node.server.inspection import InspectService
from podnic.node.settings import Settings
from podnic.node.status.heartbeat import Heartbeat
from podnic.node.status.history_writer import HistoryWriter
from podnic.node.status.ignored_annotations import IgnoredAnnotations
from podnic.node.status.lease_keeper import IDLE_SECONDS, LeaseKeeper
from podnic.node.status.reporter import StatusReporter
from podnic.providers.registry import Providers
from podnic.runtime import process, systemd
from podnic.runtime.health import HealthServer
from podnic.runtime.loop import Loop
from podnic.runtime.process import wait_for_stop
from podnic.store.events import Recorder
from podnic.store.protocol import Unavailable
from podnic.store.urls import open_store

log = logging.getLogger(__name__)

FIRST_PASS_SECONDS = 3.0
"""How long the socket stays closed for the first pass. After that DEL is served without it."""
STUCK_SECONDS = 120.0
CONFIG_SECONDS = 60.0


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT."""
    settings.check()
    _raise_descriptor_limit()
    socket_lock = Path(f"{settings.socket}.lock")
    with ExitStack() as stack:
        stack.enter_context(locked(socket_lock, "--socket", settings.socket))
        state = settings.state_dir
        stack.enter_context(locked(state / "daemon.lock", "--state-dir", state))
        refuse_foreign_listener(settings.socket)
        daemon = _Daemon(settings, stack)
        wait_for_stop(daemon.is_live, daemon.start)


def _raise_descriptor_limit() -> None:
    """Each queued call has a socket and each running one several, which passes the usual 1024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):  # The hard limit may be above what the kernel allows.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class _Closable(Protocol):
    def close(self) -> None: ...


_Part = TypeVar("_Part", bound=_Closable)


class _Daemon:
    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        """Whatever it opens or starts, the stack closes in reverse."""
        self._settings = settings
        self._stack = stack
        self._introduced = threading.Event()
        self._config_fault = "the CNI config is not written yet" if settings.cni_conf_dir else ""
        self._loops: list[Loop] = []
        calling = self._loop("checking the node's name", lambda: self._roll_call.run())
        self._reconciling = self._loop("reconciling", lambda: self._reconciler.run())
        self._publishing = self._loop("publishing", self._publish)
        prefetching = self._loop("prefetching", lambda: prefetcher.run())
        guarding = self._loop("guarding locks", lambda: lock_watch.run())
        warning = self._loop("checking annotations", lambda: annotations.run())
        self._loop("extending leases", self._extend_leases, IDLE_SECONDS)
        migrating = self._loop("handing guests over", self._migrate)
        self._loop("repairing pods' networks", self._repair_paths)
        self._masquerading = self._loop("masquerading the overlay", self._masquerade)
        self._following = self._loop("following the networks", lambda: self._follow(providers))
        self._loop("housekeeping", lambda: housekeeping.run())
        self._loop("writing history", lambda: history.run())
        self._configuring = Loop("writing the CNI config", self._write_config, CONFIG_SECONDS)

        # The store, the disk and the kernel.
        node, own = settings.node, self._own
        store = own(open_store(settings.store))
        self._journal = journal = own(Journal(settings.state_dir / "journal.db"))
        self._host = host = own(Host())
        self._events = events = own(Recorder(store, "podnic-daemon", node))
        self._cache = cache = own(Cache(store, node, settings.service_cidrs, settings.host_cidrs))
        self._identity = identity = Identity(node, host, calling.nudge)
        self._waiting = waiting = WaitingRoom()
        allocator = Allocator(store, node, RecentlyFreed(journal.freed))
        heartbeat = Heartbeat(store, node, lambda: self._reconciler.distrust_watches())
        providers = own(Providers.open(host, store, node, allocator))
        policy = own(Policing(settings.network_policy, cache, journal, self._loop))
        has_policy = settings.network_policy != "off"
        features = (
            LeaseFeature(heartbeat.grant),
            SourceCheckFeature(),
            policy.feature,
            ServicePathFeature(ServicePath(host)),
            ServiceSourceFeature(host, settings.service_source, is_forced=has_policy),
            HostPortsFeature(host),
            BandwidthFeature(),
            GuardFeature(),
            SecondaryFeature(),
        )
        guards = Guards(host, settings.socket.parent / "guards")
        datapath = Datapath(host, providers, features, self._publishing.nudge, guards)
        policy.connect(datapath, events, settings.reconcile_seconds, self._awaits_recovery)

        # ADD and DEL.
        predictor = Predictor(EarlyClaims(store, allocator)) if store.has_cluster else None
        soon = self._reconciling.nudge
        teardown = Teardown(
            store,
            journal,
            datapath,
            allocator,
            identity,
            waiting,
            soon,
            cache.pool,
            cache.seen_held,
        )
        shared = cache, events, journal, datapath, waiting
        acquisition = Acquisition(*shared, allocator, heartbeat, teardown)
        add = Add(*shared, acquisition, teardown, predictor, migrating.nudge)

        # The work in the background.
        holds = HoldReconciler(cache, events, journal, datapath, heartbeat, teardown)
        rebuilder = Rebuilder(cache, journal, datapath, identity, teardown)
        changed, publish = self._on_network_change, self._publishing.nudge
        self._roll_call = own(RollCall(cache, journal, datapath, identity, calling.nudge, changed))
        reconciler = own(Reconciler(*shared, identity, teardown, holds, rebuilder, publish))
        self._reconciler = reconciler
        self._leases = LeaseKeeper(cache, journal, datapath, heartbeat, holds, events)
        self._migrations = own(Migrations(add, rebuilder, migrating.nudge))
        self._paths = PathRepair(cache, journal, datapath)
        own(ChainWatch(journal, datapath))
        self._reporter = reporter = StatusReporter(
            *(cache, journal, datapath, heartbeat, identity, reconciler),
            *(settings.instance_id, settings.network_policy),
        )
        prefetcher = own(Prefetcher(cache, journal, datapath, predictor, prefetching.nudge))
        lock_watch = own(LockWatch(cache, events, cache.held, guarding.nudge))
        annotations = IgnoredAnnotations(cache, events, journal, waiting, warning.nudge)
        housekeeping = Housekeeping(cache, journal)
        history = HistoryWriter(store, journal, node, settings.history)
        cache.on_network_change(changed)

        verbs = Verbs(cache, journal, datapath, waiting, identity, add, teardown, reconciler)
        diagnosis = Diagnosis(cache, journal, datapath, identity, reconciler)
        inspect = InspectService(settings, cache, journal, waiting, providers, diagnosis, reporter)
        self._server = Server(settings.socket, CNIService(Dispatcher(verbs, store.url)), inspect)

    def _own(self, part: _Part) -> _Part:
        self._stack.callback(part.close)
        return part

    def _loop(self, name: str, job: Callable[[], float | None], seconds: float = 0) -> Loop:
        self._loops.append(loop := Loop(name, job, seconds or self._settings.reconcile_seconds))
        return loop

    def start(self) -> None:
        stack = self._stack
        if address := self._settings.metrics_address:
            health = HealthServer(address, self.is_live, self._is_ready, lambda: self._config_fault)
            health.start()
            stack.callback(health.stop)
        metrics.follow(self._journal, self._waiting, lambda: len(self._reconciler.conflicts))
        for loop in self._loops:
            loop.start()
            stack.callback(loop.stop)
        if not self._introduced.wait(FIRST_PASS_SECONDS) and self._roll_call.is_calling:
            self._introduced.wait(WAIT_SECONDS)
        self._server.start()
        stack.callback(self._server.stop)
        stack.callback(self._waiting.close)
        self._configuring.start()
        stack.callback(self._configuring.stop)
        process.tune_for_bursts()
        systemd.notify("READY=1")
        log.info("serving node %s on %s", self._settings.node, self._settings.socket)

    def is_live(self) -> bool:
        allowed = STUCK_SECONDS + self._settings.reconcile_seconds
        return time.monotonic() - self._reconciler.last_progress < allowed

    def _is_ready(self) -> bool:
        return self._introduced.is_set() and not self._config_fault

    def _extend_leases(self) -> float:
        """Not before the first pass has checked the journal against the store."""
        return self._leases.run() if self._reconciler.await_recovery(IDLE_SECONDS) else 0.0

    def _migrate(self) -> float | None:
        return 0.0 if self._awaits_recovery() else self._migrations.run()

    def _awaits_recovery(self) -> bool:
        return not self._reconciler.await_recovery(IDLE_SECONDS)

    def _repair_paths(self) -> None:
        """The first pass goes first, if the store answers."""
        self._reconciler.await_recovery(FIRST_PASS_SECONDS)
        self._paths.run()

    def _masquerade(self) -> float | None:
        cidrs = self._settings.host_cidrs
        overlay.keep(self._host, cidrs, self._cache.catalog().valid_pools if cidrs else ())
        return None if cidrs else 86400

    def _follow(self, providers: Providers) -> float | None:
        """Not before the holds are known. A second machine under the node's name has none."""
        has_name = self._identity.has_name.is_set()
        if not (self._reconciler.await_recovery(0) and (has_name or self._identity.clash)):
            return 0.1
        pools = self._cache.catalog().valid_pools
        here = self._cache.vxnets_here() if has_name else ()
        providers.follow([(v, pool) for v in here for pool in pools if pool.spec.vxnet == v.name])
        self._publishing.nudge()
        return None

    def _publish(self) -> float | None:
        if not (self._reconciler.await_recovery(0) and self._identity.has_name.is_set()):
            return None
        due = self._reporter.run()
        if not self._introduced.is_set():
            self._server.set_serving(True)
            self._introduced.set()
            self._configuring.nudge()
        return min(due, self._settings.reconcile_seconds)

    def _write_config(self) -> None:
        settings, cache = self._settings, self._cache
        if not self._introduced.is_set():
            return
        if settings.cni_conf_dir:
            try:
                services = cache.service_cidrs(fresh=True)
                text = conflist.render(
                    settings.socket, services, settings.host_cidrs, settings.chain
                )
                conflist.write(settings.cni_conf_dir, text)
            except PodnicError as error:
                if self._config_fault or not isinstance(error, Unavailable):
                    self._config_fault = f"cannot write the CNI config: {error}"
                    self._events.warning(cache.node(), "NoCNIConfig", self._config_fault)
                raise
            self._config_fault = ""
        else:
            with suppress(PodnicError):  # An ADD that needs them reports it.
                cache.service_cidrs(fresh=True)

    def _on_network_change(self) -> None:
        self._publishing.nudge()
        self._reconciling.nudge()
        self._masquerading.nudge()
        self._following.nudge()


@contextmanager
def locked(lock_file: Path, flag: str, subject: Path) -> Iterator[None]:
    try:
        lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise IOFailure(
            f"{flag}: cannot write in {lock_file.parent}: {error.strerror}",
            fix="run as root, or choose a writable directory",
        ) from error
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidRequest(
                f"{flag}: another podnic daemon is using {subject}",
                fix="stop it, or choose another",
            ) from None
        yield
    finally:
        os.close(fd)
