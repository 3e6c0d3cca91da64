"""`podnic install-systemd`."""

import enum
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from podnic.cli.commands.install_cni import install_cni
from podnic.cli.options import given_store, was_given
from podnic.model.errors import InvalidRequest


class Service(enum.StrEnum):
    DAEMON = "daemon"
    CONTROLLER = "controller"


def register(app: typer.Typer) -> None:
    app.command("install-systemd")(install_systemd)


def install_systemd(
    context: typer.Context,
    service: Annotated[
        list[Service] | None,
        typer.Option(help="Default: those installed; else both, or the daemon with Kubernetes."),
    ] = None,
    store: Annotated[
        str, typer.Option(metavar="URL", help="kubernetes, or sqlite:PATH for one host.")
    ] = "",
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The service's Kubernetes credentials.")
    ] = None,
    node: Annotated[
        str, typer.Option(metavar="NAME", help="This node's name. Default: the host name.")
    ] = "",
    cni_conf_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Have the daemon write its CNI config here.")
    ] = None,
    bin_dir: Annotated[Path, typer.Option(metavar="DIR", help="Where the shim goes.")] = Path(
        "/opt/cni/bin"
    ),
    reserve_nics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="Keep the host's DHCP off these links. Repeat it; !PATTERN is an exception.",
        ),
    ] = None,
    root: Annotated[
        Path, typer.Option(metavar="DIR", help="Write the files below here, and start nothing.")
    ] = Path("/"),
) -> None:
    """Install the shim and systemd units that run this copy of podnic, and start them.

    Run it again to upgrade. Settings that you do not name again stay as they are.
    """
    from podnic.cli.systemd import installation
    from podnic.cli.systemd.reserved_nics import ReservedNICs

    live = root.resolve() == Path("/")
    if live:
        _check_host(kubeconfig)
        ReservedNICs.parse(reserve_nics or []).check_spares(installation.links_with_addresses())
    named_bin_dir = bin_dir if was_given(context, "bin_dir") else None
    changes = _settings(given_store(context, store), kubeconfig, node, cni_conf_dir, named_bin_dir)
    plan = installation.plan(root, service or [], changes, reserve_nics or [])
    if Service.DAEMON in plan.services:
        install_cni(root / (plan.bin_dir or bin_dir).absolute().relative_to("/"))
    installation.write(plan)
    for path in plan.files:
        print(f"wrote {path}")
    if live:
        installation.start(plan.services)
        print("started", " and ".join(f"podnic-{each}" for each in plan.services))


def _check_host(kubeconfig: Path | None) -> None:
    from podnic.cli.systemd.units import check_visible

    if os.geteuid():
        raise InvalidRequest(
            "installing units needs root", fix="use sudo, or stage them with --root DIR"
        )
    if not Path("/run/systemd/system").is_dir():
        raise InvalidRequest(
            "systemd is not running here", fix="to only write the files, use --root DIR"
        )
    check_visible("this Python environment", sys.prefix)
    if kubeconfig:
        if not kubeconfig.is_file():
            raise InvalidRequest(f"--kubeconfig: there is no file {kubeconfig}")
        check_visible("--kubeconfig", str(kubeconfig.absolute()))


def _settings(
    store: str, kubeconfig: Path | None, node: str, cni_conf_dir: Path | None, bin_dir: Path | None
) -> dict[str, str]:
    """The variables for the flags that were given. A service has another working directory."""
    from podnic.model import values
    from podnic.store.urls import sqlite_path

    for problem in values.check("--node", values.parse_name, node or None):
        raise InvalidRequest(str(problem))
    if store and (path := sqlite_path(store)):
        store = f"sqlite:{path}"
    given = {
        "PODNIC_STORE": store,
        "KUBECONFIG": kubeconfig and kubeconfig.absolute(),
        "PODNIC_NODE": node,
        "PODNIC_CNI_CONF_DIR": cni_conf_dir and cni_conf_dir.absolute(),
        "PODNIC_BIN_DIR": bin_dir and bin_dir.absolute(),  # Only for the next installation.
    }
    return {name: str(value) for name, value in given.items() if value}
