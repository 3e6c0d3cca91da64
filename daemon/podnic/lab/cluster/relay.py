"""Carries TCP from one network namespace's loopback to another's, with no link between them."""

import contextlib
import random
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from podnic.lab.hosts import LabError

Enter = Callable[[], AbstractContextManager[object]]
"""Puts the calling thread in a network namespace, as a lab host's `entered` does."""


def free_port() -> int:
    """Below the ephemeral range, so that no client takes it while its server restarts."""
    for _ in range(1000):
        port = random.SystemRandom().randrange(11000, 30000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise LabError("no port from 11000 to 29999 can be bound on 127.0.0.1", fix="is loopback up?")


class Relay:
    """Listens on 127.0.0.1:`port` in `listen_in`, and connects to the same in `connect_in`."""

    def __init__(
        self, port: int, listen_in: Enter = nullcontext, connect_in: Enter = nullcontext
    ) -> None:
        self._address = ("127.0.0.1", port)
        self._connect_in = connect_in
        self._open: set[socket.socket] = set()
        with listen_in():
            self._listener = socket.create_server(self._address, backlog=128)
        self._acceptor = threading.Thread(target=self._accept, name="relay", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Refuse new connections, and break the open ones."""
        _shut(self._listener)
        self._acceptor.join()
        self._listener.close()
        for connection in list(self._open):
            _shut(connection)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._open.add(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            with self._connect_in():
                server = socket.socket()
            with server:
                server.connect(self._address)
                replies = threading.Thread(target=_copy, args=[server, client], daemon=True)
                replies.start()
                _copy(client, server)
                replies.join()
        self._open.discard(client)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    _shut(sink)


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
