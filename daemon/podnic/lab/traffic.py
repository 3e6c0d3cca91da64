"""Real packets between lab hosts: a server that says who it is, and clients that ask."""

import itertools
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ipaddress import IPv6Address
from typing import NamedTuple, Self

from podnic.lab.hosts import LabHost

PORT = 7000


class Reply(NamedTuple):
    name: str
    """Of the host that answered."""
    client: str
    """The address that it saw the question come from."""
    at: float
    """When the reply arrived, on the monotonic clock."""


class Worker:
    """Repeats a short step in a thread, until it is closed. Closing raises what a step raised."""

    def __init__(self, step: Callable[[], None], resources: ExitStack | None = None) -> None:
        self._closed = threading.Event()
        self._failure: Exception | None = None
        self._resources = resources or ExitStack()
        self._thread = threading.Thread(target=self._repeat, args=(step,), daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._resources.close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _repeat(self, step: Callable[[], None]) -> None:
        try:
            while not self._closed.is_set():
                step()
        except Exception as failure:  # Or a witness that has died would seem to have seen nothing.
            self._failure = failure


def serve(host: LabHost, port: int = PORT) -> Worker:
    """Answer on every address, over UDP and TCP, until the host or the result is closed."""
    sockets = ExitStack()
    udp = sockets.enter_context(host.socket(socket.AF_INET6, socket.SOCK_DGRAM))
    tcp = sockets.enter_context(host.socket(socket.AF_INET6, socket.SOCK_STREAM))
    udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    for each in (udp, tcp):
        each.setblocking(False)
        each.bind(("::", port))
    tcp.listen()

    def greeting(peer: str) -> bytes:
        return f"{host.name} {peer.removeprefix('::ffff:')}".encode()

    def answer() -> None:
        ready = _readable(0.02, udp, tcp)
        with suppress(OSError):  # The address or the client may be gone by now.
            if udp in ready:
                _, ((level, kind, asked_at),), _, peer = udp.recvmsg(64, 64)
                # From that address, and by any link unless the address belongs to one.
                link = asked_at[16:] if IPv6Address(asked_at[:16]).is_link_local else bytes(4)
                source = (level, kind, asked_at[:16] + link)
                udp.sendmsg([greeting(peer[0])], [source], 0, peer)
            if tcp in ready:
                connection, peer = tcp.accept()
                with connection:
                    connection.send(greeting(peer[0]))

    return host.cleanup.enter_context(Worker(answer, sockets))


def ask(
    host: LabHost,
    address: str,
    port: int = PORT,
    *,
    tcp: bool = False,
    timeout: float = 5.0,
    source: tuple[str, int] | None = None,
) -> Reply | None:
    """Ask once. Over UDP that is one datagram, so a lost packet shows as None."""
    with host.socket(_family(address), socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as client:
        client.settimeout(timeout)
        if source:
            client.bind(source)
        try:
            client.connect((address, port))
            if not tcp:
                client.send(b"?")
            return _reply(client.recv(256))
        except OSError:
            return None


class Stream(Worker):
    """Asks over UDP at a steady rate, and keeps the replies."""

    def __init__(
        self, host: LabHost, address: str, port: int = PORT, interval: float = 0.002
    ) -> None:
        self.replies: list[Reply] = []
        self.sent = 0
        self._target, self._interval = (address, port), interval
        resources = ExitStack()
        self._socket = resources.enter_context(host.socket(_family(address), socket.SOCK_DGRAM))
        self._socket.setblocking(False)
        super().__init__(self._ask, resources)
        host.cleanup.enter_context(self)

    def speakers(self) -> list[str]:
        """Who answered, in turn. A clean move gives [old, new]."""
        return [name for name, _ in itertools.groupby(reply.name for reply in self.replies)]

    def gap(self) -> float | None:
        """Seconds from one host's last answer to the next host's first, at the latest change."""
        pairs = itertools.pairwise(self.replies)
        gaps = [new.at - old.at for old, new in pairs if old.name != new.name]
        return gaps[-1] if gaps else None

    def _ask(self) -> None:
        end = time.monotonic() + self._interval
        with suppress(OSError):  # There may be no route, or no room while a neighbour is sought.
            self._socket.sendto(b"?", self._target)
        self.sent += 1
        while (left := end - time.monotonic()) > 0 and _readable(left, self._socket):
            with suppress(OSError):
                self.replies.append(_reply(self._socket.recv(256)))


def _readable(seconds: float, *sockets: socket.socket) -> list[socket.socket]:
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    ready = dict(poller.poll(seconds * 1000))
    return [each for each in sockets if each.fileno() in ready]


def _family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _reply(data: bytes) -> Reply:
    name, _, client = data.decode().rpartition(" ")
    return Reply(name, client, time.monotonic())
