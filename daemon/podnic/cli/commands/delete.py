"""podnic delete"""

from typing import Annotated

import typer

from podnic.cli import kinds, terminal
from podnic.cli.options import DEFAULT_NAMESPACE, DEFAULT_STORE, NamespaceOption, StoreOption


def register(app: typer.Typer) -> None:
    app.command()(delete)


def delete(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND", help=f"{', '.join(kinds.MAIN_NAMES)}.", autocompletion=kinds.complete
        ),
    ],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="One or more objects.")
    ] = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    ignore_not_found: Annotated[
        bool, typer.Option("--ignore-not-found", help="An object that is absent is no fault.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Delete objects.

    A held claim, a used pool and a used VxNet are only marked, and go when nothing needs them.
    """
    from podnic.cli import removal, stores

    found, names = kinds.split(kind, names or [])
    if not names:
        raise typer.BadParameter(f"name the {found.KIND} to delete", param_hint="NAME")
    with stores.existing_store(store) as opened:
        items = []
        for key in dict.fromkeys(stores.key_of(found, name, namespace) for name in names):
            if item := opened.get(found, key.name, key.namespace):
                items.append(item)
            elif not ignore_not_found:
                raise stores.not_found(opened, found, key)
        for item in items:
            keeper = removal.delete(opened, item)
            result = f"is marked for deletion, and stays while {keeper}" if keeper else "deleted"
            terminal.say(f"{kinds.label(item)} {result}")
        for item in removal.finish_networks(opened):
            terminal.say(f"{kinds.label(item)} deleted, as was asked earlier")
