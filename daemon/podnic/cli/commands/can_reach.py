"""podnic can-reach"""

from typing import Annotated

import typer

from podnic.cli import terminal
from podnic.cli.options import DEFAULT_STORE, StoreOption


def register(app: typer.Typer) -> None:
    app.command("can-reach")(can_reach)


def can_reach(
    source: Annotated[str, typer.Argument(metavar="FROM", help="NAMESPACE/POD, or an address.")],
    destination: Annotated[str, typer.Argument(metavar="TO", help="NAMESPACE/POD, or an address.")],
    port: Annotated[
        int, typer.Option(metavar="PORT", min=1, max=65535, help="The destination's port.")
    ],
    protocol: Annotated[str, typer.Option(metavar="NAME", help="tcp, udp or sctp.")] = "tcp",
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Say whether network policy allows a connection, and which rule decides.

    Exits 0 if it does, and 1 if not. It sends no packet.
    """
    from podnic.cli import stores
    from podnic.cli.explain import reach

    with stores.cluster_store(store, "podnic can-reach") as opened:
        is_allowed, lines = reach.explain(opened, source, destination, protocol, port)
    for line in lines:
        terminal.say(line)
    raise typer.Exit(0 if is_allowed else 1)
