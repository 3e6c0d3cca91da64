"""The embedded store: one SQLite file, shared by the processes of one host."""

import json
import threading
from collections.abc import Callable
from pathlib import Path

from podnic.model.base import Key, Resource
from podnic.store import sqlite_doorbell as doorbell
from podnic.store import sqlite_rows as rows
from podnic.store import sqlite_rules as rules
from podnic.store.protocol import (
    EVERYTHING,
    AlreadyExists,
    Change,
    Conflict,
    Gone,
    R,
    Selector,
    Subscription,
)
from podnic.store.sqlite_file import DatabaseFile
from podnic.store.sqlite_watch import Poller, Watch

_CREATE = """INSERT INTO objects (kind, namespace, name, body) SELECT ?, ?, ?, ? WHERE NOT EXISTS (
    SELECT 1 FROM objects WHERE kind = ? AND namespace = ? AND name = ? AND body IS NOT NULL
)"""
_SWAP = """INSERT INTO objects (kind, namespace, name, body)
    SELECT kind, namespace, name, ? FROM objects WHERE version = ? AND body = ?"""


class SQLiteStore:
    has_cluster = False

    def __init__(self, path: Path | str, timeout: float = 10.0) -> None:
        """`timeout` bounds each call's wait for another process's lock."""
        self._file = DatabaseFile(Path(path).resolve(), timeout)
        self._poller: Poller | None = None
        self._poller_lock = threading.Lock()

    @property
    def url(self) -> str:
        return f"sqlite:{self._file.path}"

    def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        row = rows.find(self._file, kind, Key(namespace, name))
        return rows.parse(kind, row) if row else None

    def list(
        self, kind: type[R], selector: Selector = EVERYTHING, *, stale_ok: bool = False
    ) -> list[R]:
        return rows.select(self._file, kind, selector)

    def create(self, item: R, *, durable: bool = True) -> R:
        wire = rules.created(item)
        metadata = wire["metadata"]
        key = (rows.kind_name(item), metadata.get("namespace", ""), metadata["name"])
        body = json.dumps(wire)
        version = self._insert(_CREATE, (*key, body, *key), durable)
        if version is None:
            raise AlreadyExists(f"{item.KIND} {item.key} already exists")
        return rows.parse(type(item), rows.Row(version, *key, body))

    def update(self, item: R, *, durable: bool = True) -> R:
        return self._update(item, rules.updated, durable)

    def update_status(self, item: R, *, durable: bool = True) -> R:
        return self._update(item, rules.with_status, durable)

    def delete(self, item: Resource, *, same_version: bool = False, durable: bool = True) -> None:
        # Each lost race is another writer's progress, and is judged again on the new version.
        while row := rows.find(self._file, type(item), item.key):
            old = rows.decode(row)
            _check_preconditions(item, row, old, same_version)
            new = rules.deleted(old)
            if new == old or self._swap(row, new, durable):
                return

    def watch(
        self, kind: type[R], on_change: Callable[[Change[R]], None], selector: Selector = EVERYTHING
    ) -> Subscription:
        watch = Watch(kind, on_change, selector)
        with self._poller_lock:
            self._poller = self._poller or Poller(self._file)
            self._poller.add(watch)
        return watch

    def close(self) -> None:
        if self._poller:
            self._poller.stop()
        self._file.close()

    def _update(self, item: R, change: Callable[[rules.Wire, R], rules.Wire], durable: bool) -> R:
        while row := rows.find(self._file, type(item), item.key):
            old = rows.decode(row)
            _check_preconditions(item, row, old, same_version=True)
            new = change(old, item)
            if written := row if new == old else self._swap(row, new, durable):
                return rows.parse(type(item), written)
        raise Gone(f"{item.KIND} {item.key} no longer exists")

    def _swap(self, row: rows.Row, wire: rules.Wire, durable: bool) -> rows.Row | None:
        """The new version, with its last body if this removed it. None if the row has changed."""
        body = json.dumps(wire)
        kept = None if rules.is_removed(wire) else body
        version = self._insert(_SWAP, (kept, row.version, row.body), durable)
        return row._replace(version=version, body=body) if version else None

    def _insert(self, statement: str, parameters: tuple[object, ...], durable: bool) -> int | None:
        if version := self._file.insert(statement, parameters, durable):
            if self._poller:
                self._poller.wrote_here = True
            doorbell.ring(self._file.path)
        return version


def _check_preconditions(
    item: Resource, row: rows.Row, stored: rules.Wire, same_version: bool
) -> None:
    if item.uid != stored["metadata"].get("uid"):
        raise Conflict(f"{item.KIND} {item.key} was deleted and created again; try again")
    if same_version and item.metadata.resource_version != str(row.version):
        raise Conflict(f"{item.KIND} {item.key} was changed meanwhile; try again")
