"""podnic explain"""

from typing import Annotated

import typer

from podnic.cli import terminal
from podnic.cli.options import DEFAULT_NAMESPACE, DEFAULT_STORE, NamespaceOption, StoreOption


def register(app: typer.Typer) -> None:
    app.command()(explain)


def explain(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="POD|CLAIM|IP",
            help="A name, an IP address or a MAC. Write pod/NAME or claim/NAME to pick one.",
        ),
    ],
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Say who has an address, and what a pod waits for.

    Shows the holder, since when, the last moves, and the command that ends a wait.
    """
    from podnic.cli import stores
    from podnic.cli.explain import subjects

    with stores.existing_store(store) as opened:
        sections = subjects.explain(opened, subject, namespace)
    for number, section in enumerate(sections):
        if number:
            terminal.say("")
        for line in section.lines():
            terminal.say(line)
    stores.fail_if_incomplete(opened)
