"""The flags that several commands share."""

import os
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from podnic.cli import terminal
from podnic.model import hints
from podnic.model.errors import InvalidRequest
from podnic_cni import config as shim

if TYPE_CHECKING:
    from podnic.ipam.history import Limits

DEFAULT_STORE = hints.DEFAULT_STORE
DEFAULT_SOCKET = shim.DEFAULT_SOCKET
DEFAULT_NAMESPACE = "default"
KUBECTL_PLUGIN = "kubectl podnic"

_TYPED, _INHERITED = "podnic.access.typed", "podnic.access.inherited"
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


def store_of(context: typer.Context, url: str) -> str:
    """With what kubectl's flags say. A typed one stands for Kubernetes, but a variable does not."""
    typed, inherited = (context.meta.get(each, {}) for each in (_TYPED, _INHERITED))
    named = given_store(context, url) if typed else _bare_store(context, url)
    if not (typed or inherited):
        return named
    from podnic.store.urls import Access, sqlite_path

    if named and sqlite_path(named):
        if not typed:
            return named
        root = cast(typer.Context, context.find_root())
        if was_typed(context, "store") or was_typed(root, "store"):
            raise typer.BadParameter("--kubeconfig, --context and --as need --store kubernetes")
        named = ""
    in_url = {key: value for key, value in Access.of(named)._asdict().items() if value}
    return Access(**inherited | in_url | typed).url


def namespace_of(context: typer.Context, namespace: str) -> str:
    """As `kubectl podnic`, the default is that of the kubeconfig's context."""
    if was_given(context, "namespace") or context.find_root().info_name != KUBECTL_PLUGIN:
        return namespace
    from podnic.store.kubernetes.credentials import namespace_of
    from podnic.store.urls import Access, sqlite_path

    url = store_of(context, context.params.get("store") or DEFAULT_STORE)
    return namespace if sqlite_path(url) else namespace_of(Access.of(url)) or namespace


def _choose_namespace(context: typer.Context, namespace: str) -> str:
    return namespace if context.resilient_parsing else namespace_of(context, namespace)


def _note_access(context: typer.Context, parameter: typer.CallbackParam, value: Any) -> None:
    if value:
        given = tuple(value) if isinstance(value, list | tuple) else value
        source = _TYPED if was_typed(context, parameter.name or "") else _INHERITED
        context.meta.setdefault(source, {})[parameter.name] = given


def _access_option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, callback=_note_access, is_eager=True, help=text)


def kubectl_flags(
    kubeconfig: Annotated[
        str | None, _access_option("--kubeconfig", "FILE", "Use Kubernetes, by this kubeconfig.")
    ] = None,
    context: Annotated[
        str | None, _access_option("--context", "NAME", "Use Kubernetes, by this context.")
    ] = None,
    user: Annotated[str | None, _access_option("--as", "USER", "Act as this user.")] = None,
    groups: Annotated[
        list[str] | None, _access_option("--as-group", "GROUP", "With --as. May be repeated.")
    ] = None,
) -> None:
    """Never called. Every command that has --store gets these, and so does podnic itself."""


def history_limits(retention: str, holds: int) -> "Limits":
    from podnic.ipam.history import Limits
    from podnic.model.lifecycle.retention import idle_time

    if not (duration := idle_time(retention.strip().lower())):
        raise InvalidRequest(
            f"--history-retention: {retention!r} is not a duration", fix="write one like 12h or 90d"
        )
    return Limits(duration.total_seconds(), holds)


def _choose_store(context: typer.Context, url: str) -> str:
    if context.resilient_parsing:
        return url
    chosen = store_of(context, url)
    # A command in a message is pasted into the same shell, which has the same variable.
    is_implied = chosen == os.environ.get("PODNIC_STORE", DEFAULT_STORE) and "?" not in chosen
    terminal.hinted_store.set(DEFAULT_STORE if is_implied else chosen)
    return chosen


def _bare_store(context: typer.Context, url: str) -> str:
    if given := given_store(context, url):
        return given
    if was_typed(context, "store"):
        return url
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
    str,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        callback=_choose_namespace,
        help="The namespace of claims and pods. As a kubectl plugin, by default the context's.",
    ),
]
SelectorOption = Annotated[
    str,
    typer.Option(
        "--selector", "-l", metavar="LABELS", help="Only objects with these, such as app=db."
    ),
]
HistoryRetentionOption = Annotated[
    str,
    typer.Option(
        "--history-retention", metavar="DURATION", help="How long `podnic history` keeps a hold."
    ),
]
HistoryHoldsOption = Annotated[
    int,
    typer.Option("--history-holds", metavar="N", min=1, help="About how many it keeps at most."),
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
