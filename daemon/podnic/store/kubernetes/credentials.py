"""Where the API server is and who we are: from a kubeconfig, or from the pod's service account."""

import os
from pathlib import Path

from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.utils.keepalive import tcp_keepalive_socket_options
from urllib3 import PoolManager

from podnic.store.protocol import Refused

_IDLE_CONNECTIONS = 32


class Credentials:
    """One reading of the configuration, with the connections that were made under it."""

    def __init__(self, kubeconfig: str | None) -> None:
        self._settings = _load(kubeconfig)
        self._settings.connection_pool_maxsize = _IDLE_CONNECTIONS
        self._settings.socket_options = tcp_keepalive_socket_options(idle=15, interval=5, count=3)
        self.server: str = self._settings.host
        self.connections: PoolManager = RESTClientObject(self._settings).pool_manager

    def headers(self) -> dict[str, str]:
        """Renews a token that is known to expire."""
        try:
            token = self._settings.get_api_key_with_prefix("BearerToken")
        except (OSError, config.ConfigException) as error:
            raise Refused(f"cannot read the token for {self.server}: {error}") from error
        return {"Authorization": token.strip()} if token else {}


def _load(kubeconfig: str | None) -> Configuration:
    path = kubeconfig or os.environ.get("KUBECONFIG")
    if not path and "KUBERNETES_SERVICE_HOST" not in os.environ:
        path = os.path.expanduser("~/.kube/config")
    if path and not any(Path(each).expanduser().is_file() for each in path.split(os.pathsep)):
        raise Refused(f"there is no kubeconfig at {path}", fix="set KUBECONFIG, or run in a pod")
    settings = Configuration()
    try:
        if path:
            config.load_kube_config(path, client_configuration=settings, persist_config=False)
        else:
            config.load_incluster_config(settings)
    except Exception as error:  # The loader lets any fault of a malformed file through.
        source = f"kubeconfig {path}" if path else "the pod's service account"
        # A YAML error quotes the line, which may hold a token.
        reason = getattr(error, "problem", None) or " ".join(str(error).split())
        raise Refused(f"cannot use {source}: {reason}", fix="fix it, or set KUBECONFIG") from error
    return settings
