"""The embedded store: one SQLite file, shared by the processes of one host."""

import json
import threading
from collections.abc import Callable
from pathlib import Path

from podnic.model.base import Key, Resource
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
from podnic.store.sqlite import notifications
from podnic.store.sqlite import rows as rows
from podnic.store.sqlite import rules as rules
from podnic.store.sqlite.database import DatabaseFile
from podnic.store.sqlite.watch import Poller, Watch

_CREATE = """INSERT INTO objects (kind, namespace, name, body) SELECT ?, ?, ?, ? WHERE NOT EXISTS (
    SELECT 1 FROM objects WHERE kind = ? AND namespace = ? AND name = ? AND body IS NOT NULL
)"""
_SWAP = """INSERT INTO objects (kind, namespace, name, body)
    SELECT kind, namespace, name, ? FROM objects WHERE version = ? AND body = ?"""
_COUNT = """SELECT count(*) FROM objects
    WHERE kind = ? AND namespace = '' AND name BETWEEN ? AND ? AND body IS NOT NULL"""
_MOST_HANDED_OUT = 512


class SQLiteStore:
    has_cluster = False

    def __init__(self, path: Path | str, timeout: float = 10.0) -> None:
        """`timeout` bounds each call's wait for another process's lock."""
        self._file = DatabaseFile(Path(path).resolve(), timeout)
        self._handed_out: dict[tuple[str, ...], rows.Row] = {}
        self._poller: Poller | None = None
        self._poller_lock = threading.Lock()

    @property
    def url(self) -> str:
        return f"sqlite:{self._file.path}"

    def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        row = rows.find(self._file, kind, Key(namespace, name))
        return self._hand_out(kind, row) if row else None

    def list(
        self, kind: type[R], selector: Selector = EVERYTHING, *, stale_ok: bool = False
    ) -> list[R]:
        return rows.select(self._file, kind, selector)

    def count(self, kind: type[Resource], prefix: str) -> int:
        return int(self._file.read(_COUNT, (rows.kind_name(kind), prefix, f"{prefix}~"))[0][0])

    def create(self, item: R, *, durable: bool = True) -> R:
        wire = rules.created(item)
        metadata = wire["metadata"]
        key = (rows.kind_name(item), metadata.get("namespace", ""), metadata["name"])
        body = json.dumps(wire)
        version = self._insert(_CREATE, (*key, body, *key), durable)
        if version is None:
            raise AlreadyExists(f"{item.KIND} {item.key} already exists")
        return self._hand_out(type(item), rows.Row(version, *key, body))

    def update(self, item: R, *, durable: bool = True) -> R:
        return self._update(item, rules.updated, durable)

    def update_status(self, item: R, *, durable: bool = True) -> R:
        return self._update(item, rules.with_status, durable)

    def delete(self, item: Resource, *, same_version: bool = False, durable: bool = True) -> None:
        self._change(item, rules.deleted, same_version, durable)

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
        row = self._change(item, lambda old: change(old, item), True, durable)
        if row is None:
            raise Gone(f"{item.KIND} {item.key} no longer exists")
        return self._hand_out(type(item), row)

    def _change(
        self,
        item: Resource,
        change: Callable[[rules.Wire], rules.Wire],
        same_version: bool,
        durable: bool,
    ) -> rows.Row | None:
        """The row as the change left it, or None if there is no such object."""
        # Most writes follow a read, whose row needs no second reading: the swap checks all of it.
        if row := self._handed_out.pop(_identity(item), None):
            old = rows.decode(row)
            if (new := change(old)) != old and (written := self._swap(row, new, durable)):
                return written
        # Each lost race is another writer's progress, and is judged again on the new version.
        while row := rows.find(self._file, type(item), item.key):
            old = rows.decode(row)
            _check_preconditions(item, row, old, same_version)
            new = change(old)
            if written := row if new == old else self._swap(row, new, durable):
                return written
        return None

    def _hand_out(self, kind: type[R], row: rows.Row) -> R:
        item = rows.parse(kind, row)
        if len(self._handed_out) >= _MOST_HANDED_OUT:
            self._handed_out.clear()
        self._handed_out[_identity(item)] = row
        return item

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
            notifications.ring(self._file.path)
        return version


def _identity(item: Resource) -> tuple[str, ...]:
    metadata = item.metadata
    return metadata.namespace, metadata.name, metadata.uid, metadata.resource_version


def _check_preconditions(
    item: Resource, row: rows.Row, stored: rules.Wire, same_version: bool
) -> None:
    if item.uid != stored["metadata"].get("uid"):
        raise Conflict(f"{item.KIND} {item.key} was deleted and created again", fix="try again")
    if same_version and item.metadata.resource_version != str(row.version):
        raise Conflict(f"{item.KIND} {item.key} was changed meanwhile", fix="try again")
