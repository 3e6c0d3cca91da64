"""podnic release"""

import sys
from typing import Annotated

import typer

from podnic.cli import completion, options, terminal
from podnic.cli.options import DEFAULT_NAMESPACE, DEFAULT_STORE, NamespaceOption, StoreOption
from podnic.model.errors import InvalidRequest


def register(app: typer.Typer) -> None:
    app.command()(release)


def release(
    context: typer.Context,
    claim: Annotated[
        str | None,
        typer.Argument(
            metavar="CLAIM", help="The claim whose hold to end.", autocompletion=completion.claims
        ),
    ] = None,
    node: Annotated[
        str | None,
        typer.Option(
            "--node",
            metavar="NODE",
            help="End every hold of this node instead.",
            autocompletion=completion.nodes,
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Vouch that the holder is dead. Without it, only show.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")] = False,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """End the holds of a dead pod or node.

    Power the node off first: if the holder lives, two pods may get one address. A retained claim
    keeps its addresses for its next pod.
    """
    from podnic.cli import forcing, stores

    # On a node, PODNIC_NODE is often set for the daemon, and must not widen a release.
    if bool(claim) == (bool(node) and options.was_typed(context, "node")):
        raise typer.BadParameter("name either a claim or --node", param_hint="CLAIM")
    with stores.existing_store(store) as opened:
        if claim:
            held = forcing.held_claim(opened, claim, namespace)
        else:
            held = forcing.held_on(opened, node or "")
        if not held:
            stores.fail_if_incomplete(opened)
            subject = f"claim {claim} is not held" if claim else f"node {node} holds no claim"
            terminal.say(f"{subject}; there is nothing to release")
            return
        for line in forcing.preview(opened, held):
            terminal.say(line)
        if not force:
            raise InvalidRequest(
                "nothing was released", fix="make sure the holder is dead, then --force"
            )
        if not yes and sys.stdin.isatty():
            typer.confirm("Is the holder dead, or cut off from the network?", abort=True, err=True)
        forcing.end_holds(opened, held, terminal.say)
    stores.fail_if_incomplete(opened)
