"""Netlink framing: attributes, batched requests, dumps, and the kernel's own error texts.

This serves macvlan's ADD and DEL, where pyroute2 would take longer than the kernel, and nftables,
which pyroute2 hardly knows. Send any other kind of request through `iproute`.
"""

import errno
import os
import socket
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from podnic.model.errors import IOFailure

REPLACE, EXCLUSIVE, CREATE, APPEND = 0x100, 0x200, 0x400, 0x800
DUMP_TRIES = 100
NO_SUCH_NSID = (errno.EINVAL, errno.EACCES)
"""The namespace with that id has died, or belongs to somebody else."""

_REQUEST, _ACK, _DUMP, _DUMP_INTERRUPTED = 0x1, 0x4, 0x300, 0x10
_ERROR, _DONE = 2, 3
_HAS_EXPLANATION, _EXPLANATION = 0x200, 1
_NESTED, _TYPE_MASK = 0x8000, 0x3FFF
_SOL_NETLINK, _CAP_ACK, _EXT_ACK, _STRICT_CHECK = 270, 10, 11, 12
_FORCE_SEND_BUFFER = 32
_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_TIMEOUT = struct.pack("ll", 30, 0)
_DATAGRAM = 65536
_BATCH = 64  # Every request may be refused, and the refusals must fit in the receive buffer.
_IDLE_SOCKETS = 4


class KernelError(IOFailure):
    def __init__(self, action: str, code: int, explanation: str = "") -> None:
        reason = f"{os.strerror(code)} ({explanation})" if explanation else os.strerror(code)
        super().__init__(f"cannot {action}: {reason}")
        self.errno = code


@contextmanager
def kernel_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KernelError(action, error.errno or errno.EIO) from error


class Request(NamedTuple):
    action: str
    """Completes "cannot ..." in the error."""
    type: int
    body: bytes
    flags: int = 0
    harmless: Collection[int] = ()
    """Error numbers which mean that there is nothing to do, or nothing to find."""


class Message(NamedTuple):
    type: int
    flags: int
    sequence: int
    body: bytes


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(len(value) + 4, kind) + value + b"\0" * (-len(value) % 4)


def nested(kind: int, *members: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(members))


def u32(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("=I", value))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, os.fsencode(value) + b"\0")


def attributes(body: bytes, offset: int = 0) -> dict[int, bytes]:
    found = {}
    end, unpack = len(body) - 4, _ATTRIBUTE.unpack_from
    while offset <= end:
        length, kind = unpack(body, offset)
        found[kind & _TYPE_MASK] = body[offset + 4 : offset + length]
        offset += (length + 3) & ~3 or 4
    return found


def as_int(value: bytes | None, default: int = 0) -> int:
    return default if value is None else int(struct.unpack_from("=i", value)[0])


def as_text(value: bytes | None) -> str:
    return os.fsdecode(value.partition(b"\0")[0]) if value else ""


def receive(connection: socket.socket) -> Iterator[Message]:
    """The messages of one datagram."""
    data, offset = connection.recv(_DATAGRAM), 0
    while offset < len(data):
        length, kind, flags, sequence, _ = _HEADER.unpack_from(data, offset)
        yield Message(kind, flags, sequence, data[offset + _HEADER.size : offset + length])
        offset += (length + 3) & ~3


def _frame(request: Request, sequence: int, flags: int = 0) -> bytes:
    flags |= request.flags | _REQUEST
    length = _HEADER.size + len(request.body)
    return _HEADER.pack(length, request.type, flags, sequence, 0) + request.body


def _refusal(request: Request, verdict: Message) -> KernelError | None:
    code = -as_int(verdict.body)
    if not code or code in request.harmless:
        return None
    explanation = None
    if verdict.flags & _HAS_EXPLANATION:
        start = 4 if verdict.type == _DONE else 4 + _HEADER.size
        explanation = attributes(verdict.body, start).get(_EXPLANATION)
    return KernelError(request.action, code, as_text(explanation))


class _Loan:
    """Not a generator, which would cost more than the kernel's part of most requests."""

    def __init__(self, connection: socket.socket, action: str, idle: list[socket.socket]) -> None:
        self._connection, self._action, self._idle = connection, action, idle

    def __enter__(self) -> socket.socket:
        return self._connection

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # After an exception the socket may hold unread answers, so it is not reused.
        if error is None and len(self._idle) < _IDLE_SOCKETS:
            self._idle.append(self._connection)
        else:
            self._connection.close()
        if isinstance(error, OSError):
            raise KernelError(self._action, error.errno or errno.EIO) from error


class Netlink:
    """One netlink protocol in one namespace. Each concurrent caller gets a socket of its own."""

    def __init__(self, open_socket: Callable[[], socket.socket]) -> None:
        self._open_socket = open_socket
        self._idle: list[socket.socket] = []

    def change(self, *requests: Request) -> None:
        """Send requests together. The kernel tries them all; the first refusal is raised."""
        for start in range(0, len(requests), _BATCH):
            batch = requests[start : start + _BATCH]
            self._exchange(batch, acknowledged=len(batch) - 1)

    def transact(self, begin: Request, requests: Sequence[Request], end: Request) -> None:
        """Send a netfilter batch, which takes effect whole or not at all."""
        self._exchange([begin, *requests, end], acknowledged=len(requests), atomic=True)

    def get(self, request: Request) -> bytes | None:
        """The one answer, or None for a harmless error."""
        with self.connection(request.action) as connection:
            connection.send(_frame(request, 0))
            answer = next(receive(connection))
        if answer.type != _ERROR:
            return answer.body
        if refusal := _refusal(request, answer):
            raise refusal
        return None

    def dump(self, request: Request) -> list[bytes]:
        """Every answer. An interrupted dump proves no absence, so it is repeated."""
        for _ in range(DUMP_TRIES):
            with self.connection(request.action) as connection:
                connection.send(_frame(request, 0, _DUMP))
                answers = list(receive(connection))
                while answers[-1].type not in (_DONE, _ERROR):
                    answers += receive(connection)
            if refusal := _refusal(request, answers[-1]):
                raise refusal
            if not any(answer.flags & _DUMP_INTERRUPTED for answer in answers):
                return [answer.body for answer in answers[:-1]]
        raise KernelError(request.action, errno.EBUSY, "the list keeps changing")

    def take_sockets(self) -> list[socket.socket]:
        """The idle sockets, for the caller to close."""
        taken = []
        with suppress(IndexError):  # Another thread has borrowed the last one.
            while self._idle:
                taken.append(self._idle.pop())
        return taken

    def close(self) -> None:
        for connection in self.take_sockets():
            connection.close()

    def connection(self, action: str) -> AbstractContextManager[socket.socket]:
        """Lend a socket, for one `with` block."""
        try:
            connection = self._idle.pop()
        except IndexError:
            with kernel_errors(action):
                connection = self._connect()
        return _Loan(connection, action, self._idle)

    def _connect(self) -> socket.socket:
        connection = self._open_socket()
        for option in (_CAP_ACK, _EXT_ACK, _STRICT_CHECK):
            connection.setsockopt(_SOL_NETLINK, option, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _TIMEOUT)
        return connection

    def _exchange(self, batch: Sequence[Request], acknowledged: int, atomic: bool = False) -> None:
        """Only the last request asks for an answer: refusals come unasked, and in order."""
        frames = (_frame(each, n, _ACK * (n == acknowledged)) for n, each in enumerate(batch))
        first = None
        with self.connection(batch[0].action) as connection:
            if len(datagram := b"".join(frames)) > _DATAGRAM:  # A transaction cannot be split.
                connection.setsockopt(socket.SOL_SOCKET, _FORCE_SEND_BUFFER, len(datagram))
            connection.send(datagram)
            while True:
                verdict = next(receive(connection))
                first = first or _refusal(batch[verdict.sequence], verdict)
                if first and atomic:
                    raise first  # The kernel may not have read as far as the last request.
                if verdict.sequence == acknowledged:
                    break
        if first:
            raise first
