"""podnic apply"""

from dataclasses import replace
from typing import Annotated

import typer

from podnic.cli import kinds, terminal
from podnic.cli.options import DEFAULT_NAMESPACE, DEFAULT_STORE, NamespaceOption, StoreOption


def register(app: typer.Typer) -> None:
    app.command()(apply)


def apply(
    files: Annotated[
        list[str],
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="A YAML or JSON file, a directory of them, or - for stdin. May be repeated.",
        ),
    ],
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    paused: Annotated[
        bool, typer.Option("--paused", help="Pause the files' pools, as a restore begins.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and report, but write nothing.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Create or update networks, pools, reservations and claims.

    If any object is bad, none is written. A claim that names pools or addresses gets its
    addresses at once.
    """
    from podnic.cli import stores
    from podnic.cli.manifests import applying, objects
    from podnic.model.objects.claim import NICClaim
    from podnic.model.objects.pool import IPPool

    manifests = [
        replace(each, item=each.item.with_spec(paused=True))
        if paused and isinstance(each.item, IPPool)
        else each
        for each in objects.load(files, namespace)
    ]
    failed = False
    with stores.any_store(store) as opened:
        for outcome in applying.apply(opened, manifests, dry_run=dry_run):
            item = outcome.item
            addresses = item.status.addresses if isinstance(item, NICClaim) else ()
            note = "dry run" if dry_run else ", ".join(addresses)
            terminal.say(f"{kinds.label(item)} {outcome.verb}" + (f" ({note})" if note else ""))
            if outcome.warning:
                terminal.complain(f"{kinds.label(item)}: {outcome.warning}")
            failed |= outcome.failed
        for warning in applying.wire_warnings(opened, manifests):
            terminal.complain(warning)
    if failed:
        raise typer.Exit(1)
