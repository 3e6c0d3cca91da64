"""The names of objects, for the shell to complete. A store that does not answer gives none."""

from contextlib import closing, suppress
from typing import TYPE_CHECKING

import typer

from podnic.cli import kinds, options
from podnic.model.errors import PodnicError

if TYPE_CHECKING:
    from podnic.model.base import Resource

_PATIENCE_SECONDS = 2.0


def of_kind(context: typer.Context, incomplete: str) -> list[str]:
    with suppress(PodnicError):
        return _names(context, incomplete, kinds.find(context.params.get("kind") or ""))
    return []


def claims(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, incomplete, kinds.find("claims"))


def nodes(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, incomplete, kinds.find("nodes"))


def pods(context: typer.Context, incomplete: str) -> list[str]:
    from podnic.model.kube.pod import Pod

    return _names(context, incomplete, Pod)


def pods_and_claims(context: typer.Context, incomplete: str) -> list[str]:
    return sorted({*pods(context, incomplete), *claims(context, incomplete)})


def _names(context: typer.Context, incomplete: str, kind: "type[Resource]") -> list[str]:
    from podnic.store.protocol import Selector
    from podnic.store.urls import open_store, sqlite_path

    with suppress(PodnicError, typer.BadParameter):
        url = options.store_of(context, context.params.get("store") or options.DEFAULT_STORE)
        if (path := sqlite_path(url)) and not path.exists():
            return []
        namespace = context.params.get("namespace") or options.DEFAULT_NAMESPACE
        selector = Selector(options.namespace_of(context, namespace) if kind.NAMESPACED else "")
        with closing(open_store(url, _PATIENCE_SECONDS)) as store:
            found = store.list(kind, selector, stale_ok=True)
        return [each.name for each in found if each.name.startswith(incomplete)]
    return []
