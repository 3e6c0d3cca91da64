"""The HTTP server under the health endpoints and the scheduler extender.

aiohttp serves every connection on one thread, and a few workers compute the answers. It has no
limit on connections, so this module adds one: a new client displaces the one that has been quiet
longest, and is never turned away because others are idle or slow.
"""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, cast

from aiohttp import web

from podnic.model.errors import IOFailure

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256
WORKERS = 4
_IDLE_SECONDS = 120
"""Longer than a Go client keeps an idle connection, so that it never sends on a closed one."""
_BODY_SECONDS = 5


class Request(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes


Answer = Callable[[Request], tuple[int, str, bytes]]
"""Returns the status, the content type and the body."""


class _Connection(web.RequestHandler):
    client: socket.socket
    received = 0
    """How many bytes of a request's body are in memory."""
    answering = False

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: Any = None, message: Any = None
    ) -> web.StreamResponse:
        """A client's own fault is not logged, or any client could fill the log."""
        if status == 500 and not isinstance(exc, (ConnectionError, web.RequestPayloadError)):
            log.error("a request for %s failed", request.path, exc_info=exc)
        response = web.json_response({"Error": message or "see podnic's log"}, status=status)
        response.force_close()
        return response

    def drop(self) -> None:
        with suppress(OSError):  # On the socket, since a TLS handshake has no transport yet.
            self.client.shutdown(socket.SHUT_RDWR)


class HTTPServer:
    """Serves from the moment it is made. With no host, it listens on both families where it can."""

    def __init__(
        self,
        flag: str,
        host: str,
        port: int,
        answer: Answer,
        max_body: int = 0,
        tls: Callable[[], ssl.SSLContext] | None = None,
    ) -> None:
        both = (not host or ":" in host) and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        try:
            self._listener = socket.create_server(
                (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
            )
        except (OSError, UnicodeError, TypeError) as error:
            message = f"{flag}: cannot listen on {host}:{port}: {error}; choose another"
            raise IOFailure(message) from error
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._answer, self._max_body, self._tls = answer, max_body, tls
        self._connections: list[_Connection] = []
        """The one that has been quiet longest comes first."""
        self._stopping = False
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._serve(),), name="http", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(timeout=_BODY_SECONDS)

    async def _serve(self) -> None:
        loop, server = asyncio.get_running_loop(), web.Server(self._handle)
        loop.set_default_executor(ThreadPoolExecutor(WORKERS, "http"))
        async with asyncio.TaskGroup() as greetings:
            while not self._stopping:
                try:
                    client, _ = await loop.sock_accept(self._listener)
                except OSError:  # Stopped, or out of descriptors for now.
                    await asyncio.sleep(0.05)
                    continue
                connection = _Connection(
                    server,
                    loop=loop,
                    keepalive_timeout=_IDLE_SECONDS,
                    max_headers=64,
                    auto_decompress=False,
                )
                connection.client = client
                self._connections.append(connection)
                self._make_room()
                greetings.create_task(self._greet(connection))
                await asyncio.sleep(0)  # Or a stream of new clients would keep the loop here.
            self._listener.close()
            for connection in self._connections:
                connection.drop()
        await server.shutdown(_BODY_SECONDS)

    async def _greet(self, connection: _Connection) -> None:
        connection.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, connection.client, ssl=self._tls() if self._tls else None
            )

    def _make_room(self) -> None:
        """Bound the connections, and the bodies in memory to two of the largest."""
        kept = [each for each in self._connections if each.answering or each.client.fileno() >= 0]
        excess = sum(each.received for each in kept) - 2 * self._max_body
        for connection in [each for each in kept if not each.answering]:
            if len(kept) > MAX_CONNECTIONS or (excess > 0 and connection.received):
                excess -= connection.received
                kept.remove(connection)
                connection.drop()
        self._connections = kept

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(_Connection, request.protocol)
        self._connections.sort(key=lambda each: each is connection)
        try:
            body = await self._read(request, connection)
            if body is None:
                message = f"the request is over {self._max_body >> 20} MiB"
                return connection.handle_error(request, 413, message=message)
            connection.answering = True
            status, content_type, reply = await asyncio.to_thread(
                self._answer, Request(request.method, request.path, request.headers, body)
            )
        except TimeoutError:
            return connection.handle_error(request, 408, message="the body did not arrive")
        finally:
            connection.answering, connection.received = False, 0
        return web.Response(status=status, body=reply, headers={"Content-Type": content_type})

    async def _read(self, request: web.BaseRequest, connection: _Connection) -> bytes | None:
        """None if the body is too large."""
        chunks: list[bytes] = []
        async with asyncio.timeout(_BODY_SECONDS):
            while max(request.content_length or 0, connection.received) <= self._max_body:
                if not (chunk := await request.content.readany()):
                    return b"".join(chunks)
                chunks.append(chunk)
                connection.received += len(chunk)
                self._make_room()
        return None
