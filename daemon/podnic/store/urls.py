"""From the value of --store to a backend. Each is imported only when it is named."""

from pathlib import Path

from podnic.model.errors import InvalidRequest
from podnic.store.protocol import Store


def open_store(url: str, timeout: float = 10.0) -> Store:
    """`timeout` bounds each call to the store."""
    if path := sqlite_path(url):
        from podnic.store.sqlite.store import SQLiteStore

        return SQLiteStore(path, timeout)

    from podnic.store.kubernetes.store import KubernetesStore
    from podnic.store.kubernetes.transport import Timeouts

    return KubernetesStore.connect(timeouts=Timeouts(request=timeout))


def sqlite_path(url: str) -> Path | None:
    """The file that a SQLite URL names, or None for Kubernetes."""
    if url == "kubernetes":
        return None
    scheme, _, path = url.partition(":")
    if scheme != "sqlite" or path in ("", ":memory:"):
        raise InvalidRequest(f"--store {url!r} is not a store", fix="use kubernetes or sqlite:PATH")
    return Path(path).expanduser().resolve()
