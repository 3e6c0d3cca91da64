"""The database file: two connections that all threads share, and its faults in plain words."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from podnic.model.errors import IOFailure, PodnicError
from podnic.store.protocol import Refused, Unavailable
from podnic.store.sqlite import schema

T = TypeVar("T")

# SQLite's own waits grow to 100 ms, so a busy neighbour would starve this process.
_FIRST_PAUSE_SECONDS = 0.0002
_LAST_PAUSE_SECONDS = 0.004

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_ADVICE = {
    sqlite3.SQLITE_FULL: "free some disk space",
    sqlite3.SQLITE_READONLY: "make the file and its directory writable for this user",
    sqlite3.SQLITE_CANTOPEN: "name a file that this user may write, in a writable directory",
    sqlite3.SQLITE_IOERR: "check the disk and its free space",
}


class DatabaseFile:
    """Reads have their own connection, so they wait neither for a lock nor for an fsync."""

    def __init__(self, path: Path, timeout: float) -> None:
        self.path = path
        self._timeout = timeout
        self._read_turn = threading.Lock()
        self._write_turn = threading.Lock()
        self._syncing: bool | None = None
        self._identity = self._create()
        with contextlib.ExitStack() as undo:
            self._writer = undo.enter_context(contextlib.closing(self._connect()))
            self._run(self._write_turn, lambda: schema.prepare(self._writer, path))
            self._reader = self._connect()
            # Or one row that is not UTF-8 would fail the whole query.
            self._reader.text_factory = lambda raw: raw.decode(errors="surrogateescape")
            undo.pop_all()

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self._run(
            self._read_turn, lambda: self._reader.execute(query, parameters).fetchall()
        )

    def insert(self, statement: str, parameters: Sequence[object], durable: bool) -> int | None:
        """Run one conditional INSERT. Returns the new row's id, or None if it made no row."""

        def execute() -> int | None:
            if durable != self._syncing:
                self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._syncing = durable
            cursor = self._writer.execute(statement, parameters)
            return cursor.lastrowid if cursor.rowcount else None

        self._check_identity()
        return self._run(self._write_turn, execute)

    def close(self) -> None:
        with self._read_turn, self._write_turn:
            self._reader.close()
            self._writer.close()

    def _create(self) -> os.stat_result:
        try:
            if not self.path.parent.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Without a descriptor: closing one would drop this process's locks on the file.
            with contextlib.suppress(FileExistsError):
                os.mknod(self.path, 0o600)
            if not self.path.is_file():
                raise Refused(f"store sqlite:{self.path} is not a regular file", fix="name a file")
            return self.path.stat()
        except OSError as error:
            raise self._unavailable(
                f"{error.strerror}; {_ADVICE[sqlite3.SQLITE_CANTOPEN]}"
            ) from error

    def _connect(self) -> sqlite3.Connection:
        return self._run(
            self._write_turn,
            lambda: sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            ),
        )

    def _check_identity(self) -> None:
        """A write to an unlinked file would lock an address that no other process can see."""
        try:
            same = os.path.samestat(os.stat(self.path), self._identity)
        except OSError:
            same = False
        if not same:
            raise self._unavailable("the file was removed or replaced; restart this process")

    def _run(self, turn: threading.Lock, call: Callable[[], T]) -> T:
        end = time.monotonic() + self._timeout
        if not turn.acquire(timeout=self._timeout):
            raise self._locked()
        try:
            return self._retry_until(end, call)
        except UnicodeEncodeError as error:
            raise Refused(f"{error.object!r} is not valid text", fix="write it in UTF-8") from error
        finally:
            turn.release()

    def _retry_until(self, end: float, call: Callable[[], T]) -> T:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return call()
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code not in _BUSY:
                    raise self._describe(error, code) from error
                if time.monotonic() >= end:
                    raise self._locked() from error
            time.sleep(pause)
            pause = min(pause * 2, _LAST_PAUSE_SECONDS)

    def _describe(self, error: sqlite3.Error, code: int) -> PodnicError:
        if code in _DAMAGED:
            return IOFailure(
                f"store sqlite:{self.path} is damaged: {error}",
                fix="check the path, or move the file aside and restore a backup or an export",
            )
        return self._unavailable(f"{error}; {_ADVICE[code]}" if code in _ADVICE else str(error))

    def _locked(self) -> Unavailable:
        return self._unavailable(
            f"locked for {self._timeout:g} s; end the process that keeps a transaction open on it"
        )

    def _unavailable(self, why: str) -> Unavailable:
        return Unavailable(f"store sqlite:{self.path} is unavailable: {why}")
