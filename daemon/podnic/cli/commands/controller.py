"""podnic controller: turns its flags into the servers and controllers of one process."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from podnic.cli.options import (
    DEFAULT_STORE,
    HistoryHoldsOption,
    HistoryRetentionOption,
    LogLevelOption,
    StoreOption,
    history_limits,
)
from podnic.model.errors import InvalidRequest

if TYPE_CHECKING:
    from podnic.controller.leadership import Controller
    from podnic.ipam.history import Limits
    from podnic.store.informers import Informers
    from podnic.store.protocol import Store


def register(app: typer.Typer) -> None:
    app.command()(controller)


def controller(
    store: StoreOption = DEFAULT_STORE,
    extender_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serve the scheduler extender here.")
    ] = "",
    extender_tls_cert: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Its PEM certificate."),
    ] = None,
    extender_tls_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Its PEM private key."),
    ] = None,
    preemption: Annotated[
        bool,
        typer.Option("--preemption", help="Evict pods of lower priority for addresses and NICs."),
    ] = False,
    qingcloud_config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", exists=True, dir_okay=False, help="QingCloud credentials and zone."
        ),
    ] = None,
    migrate_nv_ipam: Annotated[
        str, typer.Option(metavar="VXNET", help="First take over nv-ipam's pools onto this VxNet.")
    ] = "",
    metrics_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here.")
    ] = "",
    lease_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The namespace of the leader's Lease.")
    ] = "kube-system",
    leader_lease_seconds: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=3,
            max=3600,
            help="How long a standby waits for a silent leader. A store call gets a third of it.",
        ),
    ] = 15,
    store_wait_seconds: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, help="Exit if the store has not answered this long after the start."
        ),
    ] = 120,
    log_level: LogLevelOption = "info",
    history_retention: HistoryRetentionOption = "90d",
    history_holds: HistoryHoldsOption = 100_000,
) -> None:
    """Run everything cluster-wide: pool status, blocks, retention, fencing and cloud NICs."""
    from podnic.controller import process
    from podnic.controller.election import Timing
    from podnic.runtime import logs
    from podnic.store.informers import Informers
    from podnic.store.protocol import require_cluster
    from podnic.store.urls import open_store

    _check_names(
        {"--lease-namespace": lease_namespace, "--migrate-nv-ipam": migrate_nv_ipam or None}
    )
    _check_extender_flags(extender_address, extender_tls_cert, extender_tls_key)
    history = history_limits(history_retention, history_holds)
    logs.configure(log_level)
    timing = Timing(leader_lease_seconds)
    with (
        closing(open_store(store, timeout=timing.request)) as opened,
        closing(Informers(opened)) as informers,
    ):
        for flag, value in {
            "--extender-address": extender_address,
            "--preemption": preemption,
            "--migrate-nv-ipam": migrate_nv_ipam,
        }.items():
            if value:
                require_cluster(opened, flag)
        servers = []
        if extender_address:
            from podnic.scheduler.extender.server import ExtenderServer

            tls = (extender_tls_cert, extender_tls_key)
            servers.append(
                ExtenderServer(opened, extender_address, *tls, lease_namespace, informers)
            )
        process.run(
            opened,
            timing=timing,
            lease_namespace=lease_namespace,
            metrics_address=metrics_address,
            servers=servers,
            controllers=_controllers(opened, qingcloud_config, preemption, history),
            prepare=lambda guarded: _migrate(guarded, migrate_nv_ipam),
            store_wait_seconds=store_wait_seconds,
            informers=informers,
            warm=lambda: _warm(opened, informers),
        )


def _check_names(names: dict[str, str | None]) -> None:
    from podnic.model import values

    for flag, name in names.items():
        for problem in values.check(flag, values.parse_short_name, name):
            raise InvalidRequest(str(problem))


def _check_extender_flags(address: str, cert: Path | None, key: Path | None) -> None:
    if bool(cert) != bool(key):
        raise InvalidRequest(
            "--extender-tls-cert and --extender-tls-key go together", fix="pass both"
        )
    if cert and not address:
        raise InvalidRequest(
            "--extender-tls-cert has no use without --extender-address", fix="pass it"
        )


def _controllers(
    store: "Store", qingcloud_config: Path | None, preemption: bool, history: "Limits"
) -> dict[str, "Controller"]:
    from podnic.controller.cloud.api.config import load_config
    from podnic.controller.cloud.runner import CloudRunner
    from podnic.controller.reconcilers.registry import core_reconcilers
    from podnic.ipam.history import sweep
    from podnic.runtime.loop import Loop

    if qingcloud_config:
        load_config(qingcloud_config)  # A standby must not find a fault only when it takes over.
    controllers: dict[str, Controller] = {
        "core": core_reconcilers,
        "history": lambda context: [
            Loop("expiring history", lambda: sweep(context.store, history), history.sweep_seconds)
        ],
        # Also without credentials, to tell a cloud VxNet that they are missing.
        "cloud": lambda context: [CloudRunner(context, qingcloud_config)],
    }
    if store.has_cluster:
        from podnic.controller.policy.registry import policy_runnables
        from podnic.scheduler.leader.registry import leader_runnables

        controllers["policy"] = policy_runnables
        controllers["scheduler"] = lambda context: leader_runnables(context, preemption)
    return controllers


def _warm(store: "Store", informers: "Informers") -> None:
    """Start reading and indexing what the leader needs of each pod."""
    from podnic.controller.context import Rehearsal
    from podnic.controller.policy.indexes import Indexes
    from podnic.controller.reconcilers.registry import core_reconcilers
    from podnic.scheduler.network.view import View

    with closing(Rehearsal(store, informers)) as rehearsal:
        core_reconcilers(rehearsal)
        if store.has_cluster:
            Indexes(rehearsal)
            informers.derived(View)


def _migrate(store: "Store", vxnet: str) -> None:
    if vxnet:
        from podnic.migrate.startup import migrate_at_start

        migrate_at_start(store, vxnet)
