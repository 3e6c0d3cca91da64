"""Runs inside a daemon or controller, and stops it at one of its writes.

The hooks are below all of podnic's code, on SQLite statements, netlink messages, raw frames and
sysctls. So a new step of an ADD is found, and crashed at, without any change here.
"""

import signal
import socket
import sqlite3
import struct
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from podnic.net.netns.namespace import Namespace

_PLUMBING = ("podnic.store.", "podnic.net.net", "podnic.controller.guarded")
_TIMED = (
    "podnic.node.status.reporter",
    "podnic.node.status.lease_keeper",
    "podnic.node.status.history_writer",
    "podnic.ipam.history.sweep",
    "podnic.controller.election",
)
"""They write when a timer says so, and so belong to no call."""
_SQL_WRITES = ("INSERT", "REPLACE", "UPDATE", "DELETE", "COMMIT")
_NETFILTER_BATCH, _CONNTRACK_DELETE = 16, 0x102


class Step(NamedTuple):
    medium: str
    """store, journal or kernel."""
    writer: str
    """The module and function that asked for the write."""
    nth: int = 1

    def __str__(self):
        return f"{self.medium} write {self.nth} of {self.writer}"


class Trap(NamedTuple):
    when: str
    """before or after."""
    step: Step
    signal: int = signal.SIGKILL

    def __repr__(self):
        return f"{self.when} {self.step}"


class Tripwire:
    def __init__(self):
        self._lock = threading.Lock()
        self._counts = Counter()
        self._steps = []
        self._trap = None

    def arm(self, trap):
        """Count from here on, and return the steps since the last call."""
        with self._lock:
            steps, self._steps, self._counts, self._trap = self._steps, [], Counter(), trap
        return steps

    def install(self):
        self._hook_sqlite()
        self._hook_sockets()
        self._hook(Namespace, "write_sysctls", lambda *_: "kernel")

    def _hook(self, owner, name, medium_of):
        original = getattr(owner, name)

        def hooked(*arguments):
            if not (medium := medium_of(*arguments)):
                return original(*arguments)
            with self._write(medium):
                return original(*arguments)

        setattr(owner, name, hooked)

    def _hook_sqlite(self):
        class Connection(sqlite3.Connection):
            def __init__(self, path, *arguments, **options):
                super().__init__(path, *arguments, **options)
                self.medium = Path(path).stem

        def medium_of(connection, statement, *_):
            return statement.lstrip().upper().startswith(_SQL_WRITES) and connection.medium

        for method in ("execute", "executemany"):
            self._hook(Connection, method, medium_of)
        connect = sqlite3.connect
        sqlite3.connect = lambda *given, **options: connect(*given, factory=Connection, **options)

    def _hook_sockets(self):
        for method in ("send", "sendall", "sendto"):
            self._hook(socket.socket, method, _kernel_if_it_changes)

    @contextmanager
    def _write(self, medium):
        writers = list(_callers())
        with self._lock:
            self._counts[medium, writers[0]] += 1
            step = Step(medium, writers[0], self._counts[medium, writers[0]])
            if not any(f"podnic.{each}".startswith(_TIMED) for each in writers):
                self._steps.append(step)
        self._spring("before", step)
        try:
            yield
        except sqlite3.OperationalError:  # The file was locked, and the same write comes again.
            with self._lock:
                self._counts[medium, writers[0]] -= 1
                self._steps = [each for each in self._steps if each != step]
            raise
        self._spring("after", step)

    def _spring(self, when, step):
        if (trap := self._trap) and (trap.when, trap.step) == (when, step):
            # To this thread: sent to the process, a stop could let it run a little further.
            signal.pthread_kill(threading.get_ident(), trap.signal)


def _kernel_if_it_changes(connection, data, *_):
    if connection.family != socket.AF_NETLINK:
        return connection.family == socket.AF_PACKET and "kernel"
    (kind,) = struct.unpack_from("=H", data, 4)
    if connection.proto == socket.NETLINK_ROUTE:
        return kind % 4 != 2 and "kernel"  # Its types come in fours: new, delete, get, set.
    return kind in (_NETFILTER_BATCH, _CONNTRACK_DELETE) and "kernel"


def _callers():
    frame = sys._getframe()
    while frame := frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("podnic.") and not module.startswith(_PLUMBING):
            yield f"{module.removeprefix('podnic.')}.{frame.f_code.co_name}"
    yield "a background thread"
