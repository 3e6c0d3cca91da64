"""podnic explain"""

import json
from enum import StrEnum
from typing import Annotated

import typer

from podnic.cli import completion, terminal
from podnic.cli.options import DEFAULT_NAMESPACE, DEFAULT_STORE, NamespaceOption, StoreOption


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def register(app: typer.Typer) -> None:
    app.command()(explain)


def explain(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="POD|CLAIM|IP",
            help="A name, an IP address or a MAC. Write pod/NAME or claim/NAME to pick one.",
            autocompletion=completion.pods_and_claims,
        ),
    ],
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    store: StoreOption = DEFAULT_STORE,
    output: Annotated[Output, typer.Option("--output", "-o", help="The format.")] = Output.TEXT,
) -> None:
    """Say who has an address, and what a pod waits for.

    Shows the holder, since when, the last moves, and the command that ends a wait.
    """
    from podnic.cli import stores
    from podnic.cli.explain import subjects

    with stores.existing_store(store) as opened:
        sections = subjects.explain(opened, subject, namespace)
    if output is Output.JSON:
        print(json.dumps({"items": [section.to_wire() for section in sections]}, indent=2))
    else:
        for number, section in enumerate(sections):
            for line in (*[""] * bool(number), *section.lines()):
                terminal.say(line)
    stores.fail_if_incomplete(opened)
