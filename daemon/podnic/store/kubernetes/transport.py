"""HTTP to the API server. A request is sent again only if it surely had no effect."""

import json
import random
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from urllib3 import BaseHTTPResponse, Timeout
from urllib3.exceptions import HTTPError, ProtocolError

from podnic.store.kubernetes.credentials import Credentials
from podnic.store.kubernetes.replies import Reply
from podnic.store.protocol import Unavailable
from podnic.store.urls import Access

_RELOAD_SECONDS = 1.0


@dataclass(frozen=True)
class Timeouts:
    request: float = 10.0
    silence: float = 200.0
    """After this a watch gives up on a hung server. TCP keepalive finds a dead one in 30 s."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None
    patch_type: str = "merge-patch"


class Transport:
    def __init__(self, kubeconfig: str | Access | None, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self._kubeconfig = kubeconfig
        self._credentials = Credentials(kubeconfig)
        self._next_reload = 0.0
        self._reloading = threading.Lock()

    def call(self, request: Request) -> Reply:
        """Whatever the server answers, after waiting out its rate limit. Else Unavailable."""
        end = time.monotonic() + self.timeouts.request
        while True:
            reply = Reply.of(self._send(request, Timeout(total=_left(end))))
            pause = reply.retry_after * random.uniform(1.0, 1.25)
            if not reply.throttled or pause >= _left(end):
                return reply
            time.sleep(pause)

    def stream(self, request: Request) -> BaseHTTPResponse:
        """The caller reads the body, and closes it."""
        timeout = Timeout(connect=self.timeouts.request, read=self.timeouts.silence)
        return self._send(request, timeout, stream=True)

    @property
    def cluster(self) -> str:
        """For people."""
        server, context = self._credentials.server, self._credentials.context
        return f"{server} (context {context})" if context else server

    def close(self) -> None:
        self._credentials.connections.clear()

    def _send(self, request: Request, timeout: Timeout, stream: bool = False) -> BaseHTTPResponse:
        credentials = self._credentials
        try:
            try:
                response = _exchange(credentials, request, timeout, stream)
            except ProtocolError:
                if request.method != "GET":
                    raise
                response = _exchange(credentials, request, timeout, stream)
            if response.status == 401 and self._reload(credentials):
                response.close()
                response = _exchange(self._credentials, request, timeout, stream)
            if response.status == 403:
                self._rule_out_startup(response)
        except (HTTPError, OSError) as error:
            # The idle connections probably lead to the same dead server.
            credentials.connections.clear()
            raise Unavailable(
                f"no answer from the Kubernetes API server at {credentials.server} "
                f"({_cause(error)})",
                fix="check that it runs and can be reached from here",
            ) from error
        return response

    def _rule_out_startup(self, refusal: BaseHTTPResponse) -> None:
        """Until it has read the roles, a server that is starting forbids everything."""
        reason = Reply.of(refusal).message
        if " cannot " in reason:
            timeout = Timeout(total=self.timeouts.request)
            health = _exchange(self._credentials, Request("GET", "/readyz"), timeout, False)
            if health.status != 200:
                raise Unavailable(
                    f"the Kubernetes API server at {self._credentials.server} is not ready",
                    fix=f"try again later ({reason})",
                )

    def _reload(self, rejected: Credentials) -> bool:
        """Read a rotated token or certificate. False if that was only just tried."""
        with self._reloading:
            if self._credentials is rejected and time.monotonic() >= self._next_reload:
                self._next_reload = time.monotonic() + _RELOAD_SECONDS
                self._credentials = Credentials(self._kubeconfig)
                rejected.connections.clear()
            return self._credentials is not rejected


def _exchange(
    credentials: Credentials, request: Request, timeout: Timeout, stream: bool
) -> BaseHTTPResponse:
    media = f"{request.patch_type}+json" if request.method == "PATCH" else "json"
    headers = credentials.headers()
    headers["Accept"], headers["Content-Type"] = "application/json", f"application/{media}"
    headers["User-Agent"] = "podnic"
    query = f"?{urlencode(request.query)}" if request.query else ""
    return credentials.connections.urlopen(
        request.method,
        f"{credentials.server}{request.path}{query}",
        body=None if request.body is None else json.dumps(request.body).encode(),
        headers=headers,
        timeout=timeout,
        retries=False,
        redirect=False,
        preload_content=not stream,
    )


def _left(end: float) -> float:
    return max(end - time.monotonic(), 0.001)


def _cause(error: BaseException) -> str:
    return str(error.__cause__ or error.__context__ or error)
