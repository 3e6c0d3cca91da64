"""The flags that several commands share."""

import os
from typing import Annotated

import typer

from podnic_cni import config as shim

DEFAULT_STORE = "sqlite:/var/lib/podnic/store.db"
DEFAULT_SOCKET = shim.DEFAULT_SOCKET
DEFAULT_NAMESPACE = "default"
KUBECTL_PLUGIN = "kubectl podnic"

_LOG_LEVELS = ("debug", "info", "warning", "error")


def was_typed(context: typer.Context, parameter: str) -> bool:
    """Whether the value came from the command line, rather than a variable or the default."""
    return _source(context, parameter) == "COMMANDLINE"


def was_given(context: typer.Context, parameter: str) -> bool:
    """On the command line, or by its variable."""
    return _source(context, parameter) != "DEFAULT"


def given_store(context: typer.Context, url: str) -> str:
    """The --store after the command, the one before it, or the variable. Empty if none is set."""
    if was_typed(context, "store"):
        return url
    return context.find_root().params.get("store") or (url if was_given(context, "store") else "")


def _source(context: typer.Context, parameter: str) -> str:
    source = context.get_parameter_source(parameter)
    return source.name if source else "DEFAULT"


def _choose_store(context: typer.Context, url: str) -> str:
    if context.resilient_parsing or was_typed(context, "store"):
        return url
    if given := given_store(context, url):
        return given
    if url == "kubernetes" or context.find_root().info_name == KUBECTL_PLUGIN:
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
