"""podnic export"""

import typer

from podnic.cli import terminal
from podnic.cli.options import DEFAULT_STORE, StoreOption


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(store: StoreOption = DEFAULT_STORE) -> None:
    """Print networks, pools, reservations and retained claims.

    `podnic apply` restores them on either store, each claim with its addresses and MAC.
    """
    from podnic.cli import stores
    from podnic.cli.manifests import exporting
    from podnic.cli.views import wire
    from podnic.ipam.selection.catalog import Catalog
    from podnic.model.objects.claim import NICClaim

    with stores.existing_store(store) as opened:
        # Claims first: a pool outlasts its claims, so each of theirs is in the later read.
        claims = opened.list(NICClaim)
        catalog = Catalog.read(opened)
        items = exporting.export(catalog, claims)
    if items:
        wire.print_documents(items)
    else:
        wire.print_list(items)
    stores.fail_if_incomplete(opened)
    if not catalog.sees_reservations:
        terminal.complain("ipreservations may not be listed, and are left out; grant that right")
        if any(pool.status.reserved for pool in catalog.pools.values()):
            raise typer.Exit(1)
    if faults := exporting.faults(items):
        raise terminal.SeveralFaults(faults)
