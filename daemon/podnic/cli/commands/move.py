"""podnic move"""

from typing import Annotated

import typer

from podnic.cli import completion, terminal
from podnic.cli.options import DEFAULT_NAMESPACE, DEFAULT_STORE, NamespaceOption, StoreOption
from podnic.model.errors import InvalidRequest


def register(app: typer.Typer) -> None:
    app.command()(move)


def move(
    pod: Annotated[
        str, typer.Argument(metavar="POD", help="The pod to move.", autocompletion=completion.pods)
    ],
    to: Annotated[
        str,
        typer.Option(
            "--to", metavar="NODE", help="The node to move it to.", autocompletion=completion.nodes
        ),
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Make every check, and change nothing.")
    ] = False,
    timeout: Annotated[
        int,
        typer.Option(
            metavar="SECONDS", min=1, help="How long to follow the move, past the grace period."
        ),
    ] = 300,
    lease_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="Look for the extender's Lease only here.")
    ] = "",
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Send a pod's NIC to a node, and the pod after it.

    The pod is evicted, so disruption budgets hold, and the scheduler extender steers its successor.
    """
    from podnic.cli import stores
    from podnic.model.kube.pod import Pod
    from podnic.scheduler.move import command

    with stores.cluster_store(store, "podnic move") as opened:
        key = stores.key_of(Pod, pod.removeprefix("pod/"), namespace)
        found = opened.get(Pod, key.name, key.namespace)
        if found is None:
            raise InvalidRequest(
                f"pod {key} not found", fix="check its name, and pass -n NAMESPACE"
            )
        order = command.Order(found, to, dry_run, timeout, lease_namespace)
        command.move(opened, order, terminal.say)
