"""The HTTP endpoints that probes and Prometheus read: /healthz, /readyz and /metrics."""

import logging
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import REGISTRY, disable_created_metrics
from prometheus_client.exposition import choose_encoder

from podnic.model.errors import InvalidRequest, IOFailure
from podnic.runtime.tcp_server import TCPServer

log = logging.getLogger(__name__)

# A _created series beside every counter would nearly double what each node exports.
disable_created_metrics()  # type: ignore[no-untyped-call]

Check = Callable[[], bool]


def parse_address(text: str, flag: str) -> tuple[str, int]:
    """Split HOST:PORT, [IPV6]:PORT or :PORT. An empty host means every address."""
    host, colon, port = text.strip().rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535
    if not colon or not is_port or (":" in host and not bracketed):
        raise InvalidRequest(
            f"{flag}: {text!r} is not HOST:PORT; write one like 127.0.0.1:9402, [::1]:9402 or :9402"
        )
    return host[1:-1] if bracketed else host, int(port)


class HealthServer:
    def __init__(self, address: str, live: Check, ready: Check) -> None:
        self._address = address
        self._host, self.port = parse_address(address, "--metrics-address")
        self._checks = {"/healthz": live, "/readyz": ready}
        self._server: _Server | None = None

    def start(self) -> None:
        """Afterwards `port` is the real one, also if the address gave 0."""
        try:
            self._server = _Server(self._host, self.port, self._checks)
        except (OSError, UnicodeError, TypeError) as error:
            raise IOFailure(
                f"--metrics-address: cannot listen on {self._address}: {error}; choose another"
            ) from error
        self.port = self._server.server_address[1]
        log.info("serving metrics on %s:%d", self._address.rpartition(":")[0], self.port)
        threading.Thread(
            target=self._server.serve_forever, args=(0.2,), name="health", daemon=True
        ).start()

    def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()


class _Server(TCPServer):
    def __init__(self, host: str, port: int, checks: dict[str, Check]) -> None:
        self.checks = checks
        super().__init__(host, port, _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._reply(HTTPStatus.OK, encode(REGISTRY), content_type)
        elif path not in self.server.checks:
            self._reply(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")
        elif self.server.checks[path]():
            self._reply(HTTPStatus.OK, b"ok\n")
        else:
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE, b"not ok; see the log\n")

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and stderr is for JSON lines."""

    def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
