"""podnic get"""

from enum import StrEnum
from typing import Annotated

import typer

from podnic.cli import completion, kinds
from podnic.cli.options import (
    DEFAULT_NAMESPACE,
    DEFAULT_STORE,
    NamespaceOption,
    SelectorOption,
    StoreOption,
)


class Output(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"
    NAME = "name"


def register(app: typer.Typer) -> None:
    app.command()(get)


def get(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND", help=f"{', '.join(kinds.MAIN_NAMES)}.", autocompletion=kinds.complete
        ),
    ],
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Only these.", autocompletion=completion.of_kind),
    ] = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List the claims of every namespace.")
    ] = False,
    output: Annotated[
        Output, typer.Option("--output", "-o", help='The format. JSON is {"items": [...]}.')
    ] = Output.TABLE,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Then print each change, until Ctrl-C.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    selector: SelectorOption = "",
) -> None:
    """List objects.

    A pool's bar shows its held (#), retained (+), reserved (=), resting (~) and free (.)
    addresses.
    """
    from podnic.cli import labels, stores
    from podnic.cli.views.listing import Listing
    from podnic.store.protocol import Selector

    found, names = kinds.split(kind, names or [])
    if names and all_namespaces and found.NAMESPACED:
        raise typer.BadParameter("a claim's name needs its namespace; pass -n", param_hint="-A")
    if names and selector:
        raise typer.BadParameter("give names or a selector, not both", param_hint="-l")
    chosen = labels.parse(selector)
    keys = tuple(stores.key_of(found, name, namespace) for name in names)
    namespaces = {key.namespace for key in keys} or {"" if all_namespaces else namespace}
    only = namespaces.pop() if found.NAMESPACED and len(namespaces) == 1 else ""
    with stores.existing_store(store) as opened:
        listing = Listing(opened, found, keys, Selector(namespace=only), output.value, chosen)
        if watch:
            listing.follow()
        listing.print()
    stores.fail_if_incomplete(opened)
