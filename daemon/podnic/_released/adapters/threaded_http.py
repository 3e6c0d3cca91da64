"""The released servers, which start a thread for each connection."""

import socket
import socketserver
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_json

from podnic.model.errors import InvalidRequest, NotServing
from podnic.scheduler.extender.transport import MAX_REQUEST_BYTES, Certificate, Verb, log

_DISCARDED_BYTES = 256 << 20
_IDLE_SECONDS = 120
"""Longer than a Go client keeps an idle connection, so that it never sends on a closed one."""
_BODY_SECONDS = 5


class TCPServer(socketserver.ThreadingTCPServer):
    """Not an HTTPServer, which looks its own name up in DNS before it listens."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self, host: str, port: int, handler: type[socketserver.BaseRequestHandler]
    ) -> None:
        """With no host, it listens on both families where it can."""
        if ":" in host or (not host and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        super().__init__((host, port), handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


class Listener(TCPServer):
    def __init__(
        self, host: str, port: int, verbs: Mapping[str, Verb], certificate: Certificate | None
    ) -> None:
        self.verbs = verbs
        self.closed = False
        self._certificate = certificate
        super().__init__(host, port, _Handler)

    def server_close(self) -> None:
        self.closed = True
        super().server_close()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """On the connection's own thread, so that a stalled handshake holds up no other."""
        try:
            if self._certificate:
                request.settimeout(_BODY_SECONDS)
                request = self._certificate.context().wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)
        except OSError as error:
            log.debug("connection from %s ended: %s", client_address[0], error)


class _BadRequest(Exception):
    def __init__(self, status: HTTPStatus, message: str, unread: int = 0) -> None:
        super().__init__(message)
        self.status = status
        self.unread = unread


class _Handler(BaseHTTPRequestHandler):
    server: Listener
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.connection.settimeout(_BODY_SECONDS)
        try:
            body = self._read_body()
        except _BadRequest as bad:
            self.close_connection = True
            self._refuse(bad.status, str(bad))
            self._discard(bad.unread)
        else:
            self._answer(body)
        self.connection.settimeout(_IDLE_SECONDS)

    def do_GET(self) -> None:
        self.close_connection = True
        self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, f"POST to {', '.join(self.server.verbs)}")

    do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """There is a call for every pod, and stderr is for JSON lines."""

    def _answer(self, body: bytes) -> None:
        verb = self.server.verbs.get(urlsplit(self.path).path)
        try:
            if self.server.closed:
                self.close_connection = True
                raise NotServing("the extender is stopping")
            if verb is None:
                self._refuse(HTTPStatus.NOT_FOUND, f"POST to {', '.join(self.server.verbs)}")
                return
            reply = verb(body)
        except InvalidRequest as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except NotServing as error:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except Exception:
            log.exception("the extender failed on a call to %s", self.path)
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, "see the controller's log")
        else:
            self._send(HTTPStatus.OK, reply)

    def _read_body(self) -> bytes:
        text = self.headers.get("Content-Length", "").strip()
        if "Transfer-Encoding" in self.headers or not text:
            unread = _DISCARDED_BYTES * ("Transfer-Encoding" in self.headers)
            raise _BadRequest(HTTPStatus.LENGTH_REQUIRED, "send a Content-Length", unread)
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise _BadRequest(HTTPStatus.BAD_REQUEST, "Content-Length is not a length")
        if (length := int(text)) > MAX_REQUEST_BYTES:
            message = f"the request is over {MAX_REQUEST_BYTES >> 20} MiB; set nodeCacheCapable"
            raise _BadRequest(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message, length)
        try:
            body = self.rfile.read(length)
        except TimeoutError:
            raise _BadRequest(HTTPStatus.REQUEST_TIMEOUT, "the body did not arrive") from None
        if len(body) < length:
            raise _BadRequest(HTTPStatus.BAD_REQUEST, "the body is shorter than Content-Length")
        return body

    def _discard(self, length: int) -> None:
        """Closing on a client that is still sending would reset it before it saw the status."""
        left = min(length, _DISCARDED_BYTES)
        while left > 0 and (chunk := self.rfile.read(min(left, 1 << 16))):
            left -= len(chunk)

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, to_json({"Error": message}))

    def _send(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
