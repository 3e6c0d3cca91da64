"""One controller process, from its first look at the Lease to handing it over."""

import secrets
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Protocol

from podnic.controller.context import Runnable
from podnic.controller.election import Election, Timing
from podnic.controller.leadership import Controller, Leadership
from podnic.model.errors import PodnicError
from podnic.model.objects.vxnet import VxNet
from podnic.runtime import process, systemd
from podnic.runtime.health import HealthServer
from podnic.store.informers import Informers
from podnic.store.protocol import Store, Unavailable


class Server(Runnable, Protocol):
    def ready(self) -> bool: ...


def run(
    store: Store,
    *,
    timing: Timing,
    lease_namespace: str,
    metrics_address: str,
    servers: Sequence[Server],
    controllers: Mapping[str, Controller],
    prepare: Callable[[Store], object],
    store_wait_seconds: float,
    informers: Informers | None = None,
    warm: Callable[[], None] = lambda: None,
) -> None:
    """Until SIGTERM. `warm` and `servers` run on every replica, and `controllers` on the leader."""
    identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
    election = Election(store, lease_namespace, identity, timing)
    failures: list[PodnicError] = []

    def give_up(error: PodnicError) -> None:
        failures.append(error)
        signal.raise_signal(signal.SIGTERM)

    def is_ready() -> bool:
        return election.is_in_touch() and all(server.ready() for server in servers)

    leadership = Leadership(
        store, election, controllers, prepare, give_up, store_wait_seconds, informers
    )
    parts: list[Runnable] = [*servers, leadership]
    if metrics_address:
        parts.insert(0, HealthServer(metrics_address, election.is_running, is_ready))

    with ExitStack() as running:

        def start() -> None:
            with suppress(Unavailable):  # An outage is waited out, and the election reports it.
                store.list(VxNet)  # Missing CRDs or rights should stop a standby too, and now.
            warm()
            for part in parts:
                part.start()
                running.callback(part.stop)
            systemd.notify("READY=1")

        process.wait_for_stop(election.is_running, start)
    if failures:
        raise failures[0]
