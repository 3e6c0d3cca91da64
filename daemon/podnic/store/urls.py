"""From the value of --store to a backend. Each is imported only when it is named."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode

from podnic.model.errors import InvalidRequest
from podnic.store.protocol import Store


class Access(NamedTuple):
    """kubectl's flags. They travel in the store's URL, as in `kubernetes?context=prod`."""

    kubeconfig: str = ""
    context: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()

    @classmethod
    def of(cls, url: str) -> "Access":
        given = parse_qs(url.partition("?")[2])
        for key in given.keys() - _ACCESS_KEYS:
            raise InvalidRequest(
                f"--store: {key!r} is unknown", fix=f"use {', '.join(_ACCESS_KEYS)}"
            )
        kubeconfig, context, user = (given.get(key, [""])[-1] for key in _ACCESS_KEYS[:3])
        return cls(kubeconfig, context, user, tuple(given.get("as-group", ())))

    @property
    def url(self) -> str:
        given = {key: value for key, value in zip(_ACCESS_KEYS, self, strict=True) if value}
        return f"kubernetes?{urlencode(given, doseq=True, safe='/:@')}".removesuffix("?")


_ACCESS_KEYS = ("kubeconfig", "context", "as", "as-group")


def open_store(url: str, timeout: float = 10.0) -> Store:
    """`timeout` bounds each call to the store."""
    if path := sqlite_path(url):
        from podnic.store.sqlite.store import SQLiteStore

        return SQLiteStore(path, timeout)

    from podnic.store.kubernetes.store import KubernetesStore
    from podnic.store.kubernetes.transport import Timeouts

    return KubernetesStore.connect(Access.of(url), Timeouts(request=timeout))


def sqlite_path(url: str) -> Path | None:
    """The file that a SQLite URL names, or None for Kubernetes."""
    if url.partition("?")[0] == "kubernetes":
        return None
    scheme, _, path = url.partition(":")
    if scheme != "sqlite" or path in ("", ":memory:"):
        raise InvalidRequest(f"--store {url!r} is not a store", fix="use kubernetes or sqlite:PATH")
    return Path(path).expanduser().resolve()
