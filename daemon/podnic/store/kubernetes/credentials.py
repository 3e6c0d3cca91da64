"""Where the API server is and who we are: from a kubeconfig, or from the pod's service account."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
from kubernetes.utils.keepalive import tcp_keepalive_socket_options
from urllib3 import HTTPHeaderDict, PoolManager

from podnic.store.protocol import Refused
from podnic.store.urls import Access

_IDLE_CONNECTIONS = 32


class Credentials:
    """One reading of the configuration, with the connections that were made under it."""

    def __init__(self, kubeconfig: str | Access | None) -> None:
        access = kubeconfig if isinstance(kubeconfig, Access) else Access(kubeconfig or "")
        self._settings, user, self.context = Configuration(), dict[str, Any](), ""
        with _reading(access) as path:
            if path:
                loader, user = _choose(path, access.context)
                loader.load_and_set(self._settings)
                self.context = loader.current_context["name"]
            else:
                config.load_incluster_config(self._settings)
            if access.user or access.groups:
                user = {"as": access.user or user.get("as"), "as-groups": access.groups}
            self._impersonation = list(_impersonation(user))
        self._settings.connection_pool_maxsize = _IDLE_CONNECTIONS
        self._settings.socket_options = tcp_keepalive_socket_options(idle=15, interval=5, count=3)
        self.server: str = self._settings.host
        self.connections: PoolManager = RESTClientObject(self._settings).pool_manager

    def headers(self) -> HTTPHeaderDict:
        """Renews a token that is known to expire."""
        try:
            token = self._settings.get_api_key_with_prefix("BearerToken")
        except (OSError, config.ConfigException) as error:
            raise Refused(f"cannot read the token for {self.server}: {error}") from error
        headers = HTTPHeaderDict(self._impersonation)
        if token:
            headers["Authorization"] = token.strip()
        return headers


def namespace_of(access: Access) -> str:
    """The context's. Empty if it names none."""
    with _reading(access) as path:
        context = _choose(path, access.context)[0].current_context["context"] if path else {}
        return str(context.get("namespace") or "")


@contextmanager
def _reading(access: Access) -> Iterator[str]:
    """Yields the kubeconfig's path, which is empty in a pod that has none."""
    path = access.kubeconfig or os.environ.get("KUBECONFIG", "")
    if not path and (access.context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        path = os.path.expanduser("~/.kube/config")
    if path and not any(Path(each).expanduser().is_file() for each in path.split(os.pathsep)):
        raise Refused(f"there is no kubeconfig at {path}", fix="set KUBECONFIG, or run in a pod")
    try:
        yield path
    except Exception as error:  # The loader lets any fault of a malformed file through.
        source = f"kubeconfig {path}" if path else "the pod's service account"
        # A YAML error quotes the line, which may hold a token.
        reason = getattr(error, "problem", None) or " ".join(str(error).split())
        raise Refused(f"cannot use {source}: {reason}", fix="fix it, or set KUBECONFIG") from error


def _choose(path: str, context: str) -> tuple[KubeConfigLoader, dict[str, Any]]:
    """The loader and its user. As for kubectl, the first file's current-context counts."""
    merged = KubeConfigMerger(path)
    current = (each.get("current-context") for each in merged.config_files.values())
    context = context or next(filter(None, current), "")
    names = [each["name"] for each in merged.config.value["contexts"]]
    if context not in names:
        raise ValueError(f"it has no context {context!r}, only {', '.join(names) or 'none'}")
    loader = KubeConfigLoader(merged.config, context, config_base_path=None)
    name = loader.current_context["context"].get("user")
    users = (each.value for each in merged.config.value["users"] if each["name"] == name)
    return loader, next((each.get("user") for each in users), None) or {}


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The client library passes over these keys, and would act with the real user's rights."""
    named = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
    named += [("Group", group) for group in user.get("as-groups") or ()]
    for key, texts in (user.get("as-user-extra") or {}).items():
        named += [(f"Extra-{quote(key, safe='')}", text) for text in texts]
    given = [(f"Impersonate-{word}", str(text)) for word, text in named if text]
    if given and not user.get("as"):
        raise ValueError("groups, a UID or extras to act as need a user; set `as`, or pass --as")
    for header, text in given:
        if not text.isprintable():
            raise ValueError(f"{text!r} cannot be a name to act as")
        yield header, text.encode().decode("latin-1")  # http.client then sends it as UTF-8.
