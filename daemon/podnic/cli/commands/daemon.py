"""podnic daemon"""

from pathlib import Path
from typing import Annotated

import typer

from podnic.cli.options import (
    DEFAULT_SOCKET,
    DEFAULT_STORE,
    HistoryHoldsOption,
    HistoryRetentionOption,
    LogLevelOption,
    SocketOption,
    StoreOption,
    history_limits,
)


def register(app: typer.Typer) -> None:
    app.command()(daemon)


def daemon(
    node: Annotated[str, typer.Option(metavar="NAME", help="This node's name, as in Kubernetes.")],
    store: StoreOption = DEFAULT_STORE,
    socket: SocketOption = DEFAULT_SOCKET,
    state_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the journal is kept.")
    ] = Path("/var/lib/podnic"),
    cni_conf_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the CNI config here, once ADD can be served."),
    ] = None,
    metrics_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here.")
    ] = "",
    instance_id: Annotated[
        str,
        typer.Option(
            metavar="ID",
            help="The cloud's id of this VM. By default from the Node's annotation or from "
            "/etc/qingcloud/instance-id.",
        ),
    ] = "",
    service_cidr: Annotated[
        list[str] | None,
        typer.Option(metavar="CIDR", help="The services' range, for Kubernetes before 1.33."),
    ] = None,
    host_cidr: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CIDR", help="A range that pods reach through the node, such as an overlay's."
        ),
    ] = None,
    reconcile_seconds: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=0.1, max=3600, help="How often to compare journal and kernel."
        ),
    ] = 10,
    log_level: LogLevelOption = "info",
    network_policy: Annotated[
        str,
        typer.Option(
            metavar="off|audit|enforce",
            help="Enforce NetworkPolicy, or only count and log what it would deny.",
        ),
    ] = "off",
    service_source: Annotated[
        str,
        typer.Option(
            metavar="node|pod",
            help="Whose address a Service's backend sees. With network policy, always the pod's.",
        ),
    ] = "node",
    history_retention: HistoryRetentionOption = "90d",
    history_holds: HistoryHoldsOption = 100_000,
    chain: Annotated[
        str,
        typer.Option(
            metavar="JSON", help="A list of plugins to put after podnic in the CNI config."
        ),
    ] = "",
) -> None:
    """Serve CNI calls on this node. Pods keep running when it stops."""
    from podnic.node import daemon
    from podnic.node.cni.conflist import parse_chain
    from podnic.node.settings import Settings
    from podnic.runtime import logs

    logs.configure(log_level)
    daemon.run(
        Settings(
            node=node,
            store=store,
            socket=Path(socket).absolute(),
            state_dir=state_dir.absolute(),
            cni_conf_dir=cni_conf_dir and cni_conf_dir.absolute(),
            metrics_address=metrics_address,
            instance_id=instance_id,
            service_cidrs=_split(service_cidr),
            host_cidrs=_split(host_cidr),
            reconcile_seconds=reconcile_seconds,
            network_policy=network_policy,
            service_source=service_source,
            history=history_limits(history_retention, history_holds),
            chain=parse_chain(chain),
        )
    )


def _split(given: list[str] | None) -> tuple[str, ...]:
    return tuple(cidr for text in given or () for cidr in text.replace(",", " ").split())
