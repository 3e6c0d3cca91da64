"""The node's own record of its attachments, written before anything is touched.

It needs no fsync: it outlives a crash of the daemon, and a power cut ends every sandbox anyway.
"""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from podnic.model import values
from podnic.model.attachment import Attachment, AttachmentKey
from podnic.model.errors import IOFailure, TryAgain
from podnic.model.objects.hold_log import HoldEntry
from podnic.model.sandbox import NIC_PROVIDERS
from podnic.node.attach.key_locks import KeyLocks

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FREED_ROWS = 4096
ENDED_ROWS = 10_000

_SCHEMA = f"""
BEGIN;
CREATE TABLE attachments (
    container_id TEXT, interface TEXT, record TEXT NOT NULL, PRIMARY KEY (container_id, interface)
);
CREATE TABLE freed (position INTEGER PRIMARY KEY, vxnet TEXT NOT NULL, address TEXT NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# An older daemon passes over this table, so it needs no new format.
_ENDED = "CREATE TABLE IF NOT EXISTS ended (position INTEGER PRIMARY KEY, entry TEXT NOT NULL)"
# Unlike REPLACE, this leaves the key's index alone.
_PUT = """INSERT INTO attachments VALUES (?, ?, ?)
    ON CONFLICT (container_id, interface) DO UPDATE SET record = excluded.record"""


class Journal:
    """Safe to call from any thread. Reads come from memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self.locks = KeyLocks()
        """Whoever changes an attachment, in the kernel or here, holds its lock."""
        self._records: dict[AttachmentKey, Attachment] = {}
        self.unknown: dict[AttachmentKey, str] = {}
        """Records with a value from a later release, and which. They stay as they are."""
        self.freed: list[tuple[str, values.IP]] = []
        """The VxNet and address of what was freed before this start, oldest first."""
        with self._reporting():
            try:
                self._open()
            except sqlite3.DatabaseError as error:
                if not _is_damage(error):
                    raise
                self._set_aside(error)
                self._open()

    def get(self, key: AttachmentKey) -> Attachment | None:
        return self._records.get(key)

    def records(self) -> list[Attachment]:
        return list(self._records.values())

    def put(self, record: Attachment) -> Attachment:
        """Raises IOFailure, and then nothing has changed."""
        if why := self.unknown.get(record.key):
            raise TryAgain(
                f"the journal has a record for {record.interface} of container "
                f"{record.container_id} that this podnic does not understand ({why})",
                fix="run the newer podnic that wrote it",
            )
        text = record.model_dump_json(by_alias=True, exclude_defaults=True)
        with self._lock, self._reporting():
            self._db.execute(_PUT, (*record.key, text))
            self._records[record.key] = record
        return record

    def put_anyway(self, record: Attachment) -> Attachment:
        """For undoing, which a full disk must not stop. A restart finds the truth in the kernel."""
        try:
            return self.put(record)
        except IOFailure as error:
            log.warning("%s", error)
            return self.remember(record)

    def remember(self, record: Attachment) -> Attachment:
        """In memory alone: a restart finds the record as it was last put."""
        self._records[record.key] = record
        return record

    def forget(self, key: AttachmentKey) -> None:
        self._records.pop(key, None)
        self._write_anyway("DELETE FROM attachments WHERE container_id = ? AND interface = ?", *key)

    def note_freed(self, vxnet: str, address: str) -> None:
        self._write_anyway("INSERT INTO freed (vxnet, address) VALUES (?, ?)", vxnet, address)
        self._write_anyway(
            "DELETE FROM freed WHERE position <= last_insert_rowid() - ?", FREED_ROWS
        )

    def note_ended(self, entry: HoldEntry) -> None:
        text = entry.model_dump_json(by_alias=True, exclude_defaults=True)
        self._write_anyway("INSERT INTO ended (entry) VALUES (?)", text)

    def ended_holds(self, most: int) -> dict[int, HoldEntry]:
        """By position, oldest first. If the store has long been away, the oldest are dropped."""
        query = "SELECT position, entry FROM ended ORDER BY position"
        with self._lock, self._reporting():
            last = self._db.execute("SELECT max(position) FROM ended").fetchone()[0]
            rows = self._db.execute(f"{query} LIMIT ?", (most,)).fetchall() if last else []
        if rows and rows[0][0] <= last - ENDED_ROWS:
            self.forget_ended(last - ENDED_ROWS)
            return {}
        found = {}
        for position, text in rows:
            try:
                found[position] = HoldEntry.model_validate_json(text)
            except ValidationError:
                self._write_anyway("DELETE FROM ended WHERE position = ?", position)
        return found

    def forget_ended(self, up_to: int) -> None:
        self._write_anyway("DELETE FROM ended WHERE position <= ?", up_to)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _write_anyway(self, statement: str, *parameters: object) -> None:
        try:
            with self._lock, self._reporting():
                self._db.execute(statement, parameters)
        except IOFailure as error:
            log.warning("%s", error)

    def _open(self) -> None:
        os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        # One daemon owns the file, so it can do without a lock for each write.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("PRAGMA cache_size = -256")
        self._db.text_factory = lambda raw: raw.decode(errors="replace")
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise IOFailure(
                f"journal {self._path} has format {version}, and this podnic reads "
                f"{FORMAT_VERSION}",
                fix="run the newer podnic that wrote it",
            )
        if version == 0:
            self._db.executescript(_SCHEMA)
        if (verdict := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        self._db.execute(_ENDED)
        self._load()

    def _load(self) -> None:
        query = "SELECT rowid, container_id, interface, record FROM attachments"
        for row, container_id, interface, text in self._db.execute(query).fetchall():
            key, record = AttachmentKey(container_id, interface), _parse(text)
            if isinstance(record, str):
                log.error("keeping a record that this podnic does not understand: %s", record)
                self.unknown[key] = record
            elif record and record.key == key:
                self._records[key] = record
            else:
                log.error("dropping a damaged record, to rebuild it from the store: %r", text)
                self._db.execute("DELETE FROM attachments WHERE rowid = ?", (row,))
        rows = self._db.execute("SELECT vxnet, address FROM freed ORDER BY position").fetchall()
        readable = (row for row in rows if not list(values.check("", values.parse_ip, str(row[1]))))
        self.freed = [(vxnet, values.parse_ip(address)) for vxnet, address in readable]

    def _set_aside(self, error: Exception) -> None:
        self._db.close()
        kept = self._path.with_name(f"{self._path.name}.damaged")
        log.error("the journal is damaged (%s); keeping it as %s and rebuilding it", error, kept)
        for suffix in ("", "-wal"):
            if (part := Path(f"{self._path}{suffix}")).exists():
                part.replace(f"{kept}{suffix}")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise IOFailure(
                f"cannot write the journal {self._path}: {error}",
                fix="free some space there, or make the state directory writable",
            ) from error


def _parse(text: str) -> Attachment | str | None:
    """For a record that a later release wrote, what is new in it. None for a damaged one."""
    try:
        record = Attachment.model_validate_json(text)
    except ValidationError as error:
        for each in error.errors():
            if each["type"] == "literal_error":
                return f"{'.'.join(map(str, each['loc']))} is {each['input']!r}"
        return None
    if record.nic and record.nic.provider not in NIC_PROVIDERS:
        return f"nic.provider is {record.nic.provider!r}"
    return record


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    """As opposed to a full, read-only or failing disk, after which the file is as good as ever."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
