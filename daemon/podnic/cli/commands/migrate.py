"""`podnic migrate`, from nv-ipam, hostnic or Whereabouts."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from podnic.cli import terminal
from podnic.cli.options import StoreOption
from podnic.model.errors import InvalidRequest, PodnicError

if TYPE_CHECKING:
    from podnic.migrate.cluster import Cluster
    from podnic.migrate.takeover import Takeover
    from podnic.store.protocol import ClusterStore

VxNetOption = Annotated[
    str, typer.Option("--vxnet", metavar="NAME", help="The VxNet that the pools are on.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")
]
PoolVxNetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--pool-vxnet", metavar="POOL=VXNET", help="For a pool on another VxNet. Repeatable."
    ),
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Take over another allocator's pools and live addresses.")
    group.command("nv-ipam")(nv_ipam)
    group.command("hostnic")(hostnic)
    group.command("whereabouts")(whereabouts)
    app.add_typer(group, name="migrate")


def nv_ipam(
    vxnet: VxNetOption,
    dry_run: DryRunOption = False,
    pool_vxnet: PoolVxNetOption = None,
    store_file: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=PATH", help="A copy of a node's store file. Repeatable."),
    ] = None,
    store_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A directory of such copies, each named after its node."),
    ] = None,
    backup: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to save what the migration removes.")
    ] = Path("nv-ipam-backup.json"),
    nv_ipam_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The namespace of nv-ipam's ConfigMap and IPPools.")
    ] = "kube-system",
    store: StoreOption = "kubernetes",
) -> None:
    """Take over nv-ipam's pools, blocks and live addresses. Stop nv-ipam first."""
    from podnic.cli import stores
    from podnic.migrate.cluster import Cluster
    from podnic.migrate.findings import Findings
    from podnic.migrate.nv_ipam import source, store_files, translation

    copies = sorted(store_dir.expanduser().iterdir()) if store_dir else []
    in_directory = [f"{each.name}={each}" for each in copies if not each.name.startswith(".")]
    files = _pairs("--store-file", "NODE=PATH", [*in_directory, *(store_file or ())])
    findings = Findings()
    choices = translation.Choices(
        vxnet,
        _pairs("--pool-vxnet", "POOL=VXNET", pool_vxnet or []),
        {n: store_files.read(n, Path(path).expanduser(), findings) for n, path in files.items()},
        findings,
    )
    with stores.cluster_store(store, "a migration") as opened:
        found, cluster = source.read(opened, nv_ipam_namespace, os.environ), Cluster.read(opened)
        _run(opened, translation.takeover_of(found, cluster, choices), cluster, dry_run, backup)


def hostnic(
    vxnet: VxNetOption,
    dry_run: DryRunOption = False,
    store: StoreOption = "kubernetes",
) -> None:
    """Take over hostnic's pools, namespace subnets and live addresses. Stop hostnic first."""
    from podnic.cli import stores
    from podnic.migrate.cluster import Cluster
    from podnic.migrate.hostnic import source, translation

    with stores.cluster_store(store, "a migration") as opened:
        found, cluster = source.read(opened), Cluster.read(opened)
        _run(opened, translation.takeover_of(found, cluster, vxnet), cluster, dry_run)


def whereabouts(
    vxnet: VxNetOption,
    dry_run: DryRunOption = False,
    pool_vxnet: PoolVxNetOption = None,
    store: StoreOption = "kubernetes",
) -> None:
    """Take over Whereabouts' ranges and live addresses. Replace its plugin with the shim first."""
    from podnic.cli import stores
    from podnic.migrate.cluster import Cluster, list_if_served
    from podnic.migrate.whereabouts.translation import Records, takeover_of

    elsewhere = _pairs("--pool-vxnet", "POOL=VXNET", pool_vxnet or [])
    with stores.cluster_store(store, "a migration") as opened:
        records, cluster = list_if_served(opened, Records), Cluster.read(opened)
        _run(opened, takeover_of(records, cluster, vxnet, elsewhere), cluster, dry_run)


def _pairs(flag: str, form: str, given: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        key, _, value = (part.strip() for part in text.partition("="))
        if not (key and value):
            raise InvalidRequest(f"{flag} {text!r} is not of the form {form}")
        if pairs.setdefault(key, value) != value:
            raise InvalidRequest(f"{flag} names {key} twice", fix="keep one")
    return pairs


def _run(
    store: "ClusterStore",
    takeover: "Takeover",
    cluster: "Cluster",
    dry_run: bool,
    backup_path: Path | None = None,
) -> None:
    from podnic.migrate import backup, steps
    from podnic.migrate.findings import Faulty
    from podnic.migrate.plan import plan

    try:
        planned = plan(takeover, cluster)
    except Faulty as error:
        for fault in error.faults:
            print(f"fault: {terminal.printable(fault)}", file=sys.stderr)
        raise InvalidRequest("nothing was changed", fix="correct the faults above") from None
    actions = list(planned.actions())
    if backup_path and backup.has_removals(takeover):
        actions.insert(0, f"save the annotations and the ConfigMap in {backup_path}")
        if not dry_run:
            backup.save_to_file(takeover, backup_path)
    for line in (*actions, *(f"note: {note}" for note in planned.notes)):
        terminal.say(line)
    if not actions:
        print(f"there is nothing to migrate from {takeover.system}")
    elif dry_run:
        print("dry run: nothing was changed")
    else:
        try:
            steps.carry_out(store, planned)
        except PodnicError as error:
            raise PodnicError(
                f"the migration stopped: {error}", fix="run it again to finish"
            ) from error
        print(f"migrated from {takeover.system}")
