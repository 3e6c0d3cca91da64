"""The HTTP endpoints that probes and Prometheus read: /healthz, /readyz and /metrics."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from prometheus_client import REGISTRY, disable_created_metrics
from prometheus_client.exposition import choose_encoder

from podnic.model.errors import InvalidRequest

if TYPE_CHECKING:
    from podnic.runtime.http_server import HTTPServer, Request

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
            f"{flag}: {text!r} is not HOST:PORT",
            fix="write one like 127.0.0.1:9402, [::1]:9402 or :9402",
        )
    return host[1:-1] if bracketed else host, int(port)


class HealthServer:
    def __init__(
        self, address: str, live: Check, ready: Check, why_not_ready: Callable[[], str] = str
    ) -> None:
        self._why_not_ready = why_not_ready
        self._address = address
        self._host, self.port = parse_address(address, "--metrics-address")
        self._checks = {"/healthz": live, "/readyz": ready}
        self._server: HTTPServer | None = None

    def start(self) -> None:
        """Afterwards `port` is the real one, also if the address gave 0."""
        # A process without this port should not pay for importing aiohttp.
        from podnic.runtime.http_server import HTTPServer

        self._server = HTTPServer("--metrics-address", self._host, self.port, self._answer)
        self.port = self._server.port
        log.info("serving metrics on %s:%d", self._address.rpartition(":")[0], self.port)

    def stop(self) -> None:
        if self._server:
            self._server.stop()

    def _answer(self, request: "Request") -> tuple[int, str, bytes]:
        if request.path == "/metrics":
            encode, content_type = choose_encoder(request.headers.get("Accept", ""))
            return 200, content_type, encode(REGISTRY)
        if request.path not in self._checks:
            return 404, "text/plain", b"try /metrics, /healthz or /readyz\n"
        if self._checks[request.path]():
            return 200, "text/plain", b"ok\n"
        why = self._why_not_ready() if request.path == "/readyz" else ""
        return 503, "text/plain", f"not ok; {why or 'see the log'}\n".encode()
