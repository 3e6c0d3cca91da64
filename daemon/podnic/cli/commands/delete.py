"""podnic delete"""

from typing import Annotated

import typer

from podnic.cli import completion, kinds, terminal
from podnic.cli.options import (
    DEFAULT_NAMESPACE,
    DEFAULT_STORE,
    NamespaceOption,
    SelectorOption,
    StoreOption,
)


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
        list[str] | None,
        typer.Argument(
            metavar="NAME", help="One or more objects.", autocompletion=completion.of_kind
        ),
    ] = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    ignore_not_found: Annotated[
        bool, typer.Option("--ignore-not-found", help="An object that is absent is no fault.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    selector: SelectorOption = "",
) -> None:
    """Delete objects.

    A held claim, a used pool and a used VxNet are only marked, and go when nothing needs them.
    """
    from podnic.cli import labels, removal, stores
    from podnic.store.protocol import Selector

    found, names = kinds.split(kind, names or [])
    chosen = labels.parse(selector)
    if names and selector:
        raise typer.BadParameter("give names or a selector, not both", param_hint="-l")
    if not (names or chosen.match_expressions):
        raise typer.BadParameter(f"name the {found.KIND} to delete", param_hint="NAME")
    with stores.existing_store(store) as opened:
        listed = [] if names else opened.list(found, Selector(namespace * found.NAMESPACED))
        items = [item for item in listed if chosen.matches(item.metadata.labels)]
        if not (names or items):
            terminal.complain(f"no {kinds.NAMES[found.KIND][1]} matches {selector}")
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
