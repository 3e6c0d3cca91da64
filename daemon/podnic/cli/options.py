"""The flags that several commands share."""

import os
from typing import Annotated

import typer

DEFAULT_STORE = "sqlite:/var/lib/podnic/store.db"
DEFAULT_SOCKET = "/run/podnic/podnic.sock"
DEFAULT_NAMESPACE = "default"
KUBECTL_PLUGIN = "kubectl podnic"

_LOG_LEVELS = ("debug", "info", "warning", "error")


def was_typed(context: typer.Context, parameter: str) -> bool:
    """Whether the value came from the command line, rather than a variable or the default."""
    return _source(context, parameter) == "COMMANDLINE"


def _source(context: typer.Context, parameter: str) -> str:
    source = context.get_parameter_source(parameter)
    return source.name if source else "DEFAULT"


def _choose_store(context: typer.Context, parameter: typer.CallbackParam, url: str) -> str:
    root = context.find_root()
    if context.resilient_parsing or was_typed(context, parameter.name):
        return url
    if before_command := root.params.get("store"):
        return str(before_command)
    if _source(context, parameter.name) != "DEFAULT":
        return url
    if root.info_name == KUBECTL_PLUGIN:
        return "kubernetes"
    # Each node would get a store of its own, and hand out the same addresses.
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise typer.BadParameter("in a cluster the store must be named; pass --store kubernetes")
    return url


def _check_log_level(level: str) -> str:
    if level.lower() not in _LOG_LEVELS:
        raise typer.BadParameter(f"{level!r} is not one of {', '.join(_LOG_LEVELS)}")
    return level.lower()


StoreOption = Annotated[
    str,
    typer.Option(
        "--store",
        metavar="URL",
        callback=_choose_store,
        help="kubernetes (in-cluster, or by KUBECONFIG), or sqlite:PATH for one host.",
    ),
]
NamespaceOption = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace of claims and pods.")
]
SocketOption = Annotated[
    str, typer.Option("--socket", metavar="PATH", help="The daemon's unix socket.")
]
LogLevelOption = Annotated[
    str,
    typer.Option(
        "--log-level",
        metavar="LEVEL",
        callback=_check_log_level,
        help="debug, info, warning or error.",
    ),
]
