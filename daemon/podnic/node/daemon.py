"""Putting the daemon together, starting it, and stopping it without touching a pod."""

import fcntl
import logging
import os
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from podnic.features.service_path import ServicePath
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.search import RecentlyFreed
from podnic.ipam.claiming.early_claims import EarlyClaims
from podnic.model.errors import InvalidRequest, IOFailure, PodnicError
from podnic.net.netns.sandbox import Host
from podnic.node import metrics
from podnic.node.attach.journal import Journal
from podnic.node.attach.key_locks import KeyLocks
from podnic.node.attach.verbs import Verbs
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.cache import Cache
from podnic.node.cni import conflist
from podnic.node.context import Context
from podnic.node.lease_keeper import IDLE_SECONDS, LeaseKeeper
from podnic.node.prefetch.predictor import Predictor
from podnic.node.prefetch.prefetcher import Prefetcher
from podnic.node.recovery.housekeeping import Housekeeping
from podnic.node.recovery.identity import WAIT_SECONDS, Identity
from podnic.node.recovery.lock_watch import LockWatch
from podnic.node.recovery.path_repair import PathRepair
from podnic.node.recovery.reconciler import Reconciler
from podnic.node.recovery.roll_call import RollCall
from podnic.node.server.dispatch import Dispatcher
from podnic.node.server.grpc_server import CNIService, Server, refuse_foreign_listener
from podnic.node.server.inspection import InspectService
from podnic.node.settings import Settings
from podnic.node.status.heartbeat import Heartbeat
from podnic.node.status.ignored_annotations import IgnoredAnnotations
from podnic.node.status.reporter import StatusReporter
from podnic.providers.device import DeviceProvider
from podnic.providers.macvlan import MacvlanProvider
from podnic.providers.qingcloud.addresses import CloudAddresses
from podnic.providers.qingcloud.provider import QingCloudProvider
from podnic.runtime import process, systemd
from podnic.runtime.health import HealthServer
from podnic.runtime.loop import Loop
from podnic.runtime.process import wait_for_stop
from podnic.store.events import Recorder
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


class _Daemon:
    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        """Whatever it opens or starts, the stack closes in reverse."""
        self._settings = settings
        self._stack = stack
        self._introduced = threading.Event()
        every = settings.reconcile_seconds
        self._reconciling = Loop("reconciling", lambda: self._reconciler.run(), every)
        self._publishing = Loop("publishing", self._publish, every)
        self._configuring = Loop("writing the CNI config", self._write_config, CONFIG_SECONDS)
        self._prefetching = Loop("prefetching", lambda: self._prefetcher.run(), every)
        self._calling = Loop("checking the node's name", lambda: self._roll_call.run(), every)
        self._guarding = Loop("guarding locks", lambda: self._lock_watch.run(), every)
        self._warning = Loop("checking annotations", lambda: self._annotations.run(), every)
        self._context = context = self._open(settings, stack)
        self._annotations = IgnoredAnnotations(context, self._warning.nudge)
        self._roll_call = stack.enter_context(
            closing(RollCall(context, self._identity, self._calling.nudge, self._on_network_change))
        )
        self._leases = LeaseKeeper(context)
        self._paths = PathRepair(context)
        self._reconciler = stack.enter_context(closing(Reconciler(context, self._publishing.nudge)))
        self._prefetcher = stack.enter_context(
            closing(Prefetcher(context, self._prefetching.nudge))
        )
        self._lock_watch = stack.enter_context(
            closing(LockWatch(context, self._reconciler.held, self._guarding.nudge))
        )
        self._reporter = StatusReporter(context, self._reconciler, settings.instance_id)
        self._server = Server(
            settings.socket,
            CNIService(Dispatcher(Verbs(context, self._reconciler))),
            InspectService(settings, context, self._devices, self._reconciler, self._reporter),
        )
        context.cache.on_network_change(self._on_network_change)

    def _open(self, settings: Settings, stack: ExitStack) -> Context:
        node = settings.node
        store = stack.enter_context(closing(open_store(settings.store)))
        journal = stack.enter_context(closing(Journal(settings.state_dir / "journal.db")))
        host = stack.enter_context(closing(Host()))
        self._identity = Identity(node, host, self._calling.nudge)
        allocator = Allocator(store, node, RecentlyFreed(journal.freed))
        self._devices = stack.enter_context(closing(DeviceProvider(host)))
        return Context(
            node=node,
            store=store,
            events=stack.enter_context(closing(Recorder(store, "podnic-daemon", node))),
            cache=stack.enter_context(closing(Cache(store, node, settings.service_cidrs))),
            allocator=allocator,
            cloud_addresses=CloudAddresses(store, allocator, node),
            heartbeat=Heartbeat(store, node, lambda: self._reconciler.distrust_watches()),
            host=host,
            service_path=ServicePath(host),
            providers={
                "macvlan": stack.enter_context(closing(MacvlanProvider(host))),
                "device": self._devices,
                "qingcloud": stack.enter_context(closing(QingCloudProvider(host, store, node))),
            },
            journal=journal,
            key_locks=KeyLocks(),
            waiting=WaitingRoom(),
            reconcile_soon=self._reconciling.nudge,
            nics_changed=self._publishing.nudge,
            predictor=Predictor(EarlyClaims(store, allocator)) if store.has_cluster else None,
            identity=self._identity,
        )

    def start(self) -> None:
        context, stack, every = self._context, self._stack, self._settings.reconcile_seconds
        if address := self._settings.metrics_address:
            health = HealthServer(address, self.is_live, self._introduced.is_set)
            health.start()
            stack.callback(health.stop)
        metrics.follow(context.journal, context.waiting, lambda: len(self._reconciler.conflicts))
        for loop in (
            self._calling,
            self._reconciling,
            self._publishing,
            self._prefetching,
            self._guarding,
            self._warning,
            Loop("extending leases", self._extend_leases, IDLE_SECONDS),
            Loop("repairing service paths", self._repair_paths, every),
            Loop("housekeeping", Housekeeping(context).run, every),
        ):
            loop.start()
            stack.callback(loop.stop)
        if not self._introduced.wait(FIRST_PASS_SECONDS) and self._roll_call.is_calling:
            self._introduced.wait(WAIT_SECONDS)
        self._server.start()
        stack.callback(self._server.stop)
        stack.callback(context.waiting.close)
        self._configuring.start()
        stack.callback(self._configuring.stop)
        process.tune_for_bursts()
        systemd.notify("READY=1")
        log.info("serving node %s on %s", context.node, self._settings.socket)

    def is_live(self) -> bool:
        allowed = STUCK_SECONDS + self._settings.reconcile_seconds
        return time.monotonic() - self._reconciler.last_progress < allowed

    def _extend_leases(self) -> float:
        """Not before the first pass has checked the journal against the store."""
        return self._leases.run() if self._reconciler.await_recovery(IDLE_SECONDS) else 0.0

    def _repair_paths(self) -> None:
        """The first pass goes first, if the store answers."""
        self._reconciler.await_recovery(FIRST_PASS_SECONDS)
        self._paths.run()

    def _publish(self) -> None:
        if self._reconciler.await_recovery(0) and self._identity.has_name.is_set():
            self._reporter.run()
            if not self._introduced.is_set():
                self._server.set_serving(True)
                self._introduced.set()
                self._configuring.nudge()

    def _write_config(self) -> None:
        settings, cache = self._settings, self._context.cache
        if not self._introduced.is_set():
            return
        if settings.cni_conf_dir:
            services = cache.service_cidrs(fresh=True)
            text = conflist.render(settings.socket, services, settings.host_cidrs)
            conflist.write(settings.cni_conf_dir, text)
        else:
            with suppress(PodnicError):  # An ADD that needs them reports it.
                cache.service_cidrs(fresh=True)

    def _on_network_change(self) -> None:
        self._publishing.nudge()
        self._reconciling.nudge()


@contextmanager
def locked(lock_file: Path, flag: str, subject: Path) -> Iterator[None]:
    try:
        lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise IOFailure(
            f"{flag}: cannot write in {lock_file.parent}: {error.strerror}; "
            "run as root, or choose a writable directory"
        ) from error
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidRequest(
                f"{flag}: another podnic daemon is using {subject}; stop it, or choose another"
            ) from None
        yield
    finally:
        os.close(fd)
