"""podnic transfer"""

from typing import Annotated

import typer

from podnic.cli import completion, kinds, terminal
from podnic.cli.options import DEFAULT_NAMESPACE, DEFAULT_STORE, NamespaceOption, StoreOption


def register(app: typer.Typer) -> None:
    app.command()(transfer)


def transfer(
    claim: Annotated[
        str,
        typer.Argument(
            metavar="CLAIM", help="A claim that no pod holds.", autocompletion=completion.claims
        ),
    ],
    to_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The target's namespace. By default the same.")
    ] = "",
    to_name: Annotated[
        str, typer.Option(metavar="NAME", help="The target's name. By default the same.")
    ] = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Make every check, and change nothing.")
    ] = False,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Hand a claim's addresses and MAC to another claim, and delete it.

    No third party can take them in between. If it is interrupted, run it again.
    """
    from podnic.cli import stores
    from podnic.ipam.claiming import transfer
    from podnic.model.base import Key
    from podnic.model.lifecycle import carrying
    from podnic.model.objects.claim import NICClaim

    if not (to_namespace or to_name):
        raise typer.BadParameter("pass it, --to-name, or both", param_hint="--to-namespace")
    source = stores.claim_key(claim, namespace)
    target = Key(to_namespace or source.namespace, to_name or source.name)
    with stores.existing_store(store) as opened:
        try:
            result = transfer.transfer(opened, source, target, dry_run=dry_run)
        except transfer.NoSuchClaim:
            raise stores.not_found(opened, NICClaim, source) from None
    had = [*(result.status.addresses or carrying.asking(result).spec.ips), result.status.mac]
    note = ", ".join(filter(None, [*had, "dry run" * dry_run]))
    terminal.say(f"claim/{source} transferred to {kinds.label(result)} ({note})")
