"""All watches of one embedded store, fed by one thread that reads only what changed."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Generic

from podnic.model.base import Key
from podnic.model.errors import PodnicError
from podnic.store.protocol import Change, Changed, R, Removed, Selector, Snapshot
from podnic.store.sqlite import rows as rows
from podnic.store.sqlite.database import DatabaseFile
from podnic.store.sqlite.notifications import Notifications
from podnic.store.sqlite.schema import REMOVALS_KEPT

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.004
"""The rest after each round, so that a burst of writes is read in one."""
_OWN_WRITE_SECONDS = 0.006
"""The wait after this process wrote, so that its watches do not slow the call that writes."""


class Watch(Generic[R]):
    def __init__(
        self, kind: type[R], on_change: Callable[[Change[R]], None], selector: Selector
    ) -> None:
        self.closed = False
        self.synced = False
        self._kind = kind
        self._kind_name = rows.kind_name(kind)
        self._on_change = on_change
        self._selector = selector
        self._reported: dict[Key, R] = {}

    def close(self) -> None:
        self.closed = True

    def start_over(self, file: DatabaseFile) -> None:
        items = rows.select(file, self._kind, self._selector)
        self._reported = {item.key: item for item in items}
        self.synced = True
        self._report(Snapshot(items))

    def offer(self, row: rows.Row) -> None:
        if row.kind != self._kind_name:
            return
        old = self._reported.get(row.key)
        if old and int(old.metadata.resource_version) >= row.version:
            return  # The snapshot already had it.
        if new := rows.matching(self._kind, row, self._selector):
            self._reported[row.key] = new
            self._report(Changed(new))
        elif old:
            del self._reported[row.key]
            self._report(Removed(old))

    def _report(self, change: Change[R]) -> None:
        try:
            if not self.closed:
                self._on_change(change)
        except Exception:
            log.exception("a watcher of %s failed", self._kind.PLURAL)


class Poller:
    def __init__(self, file: DatabaseFile) -> None:
        self.wrote_here = False
        self._file = file
        self._watches: list[Watch[Any]] = []
        self._lock = threading.Lock()
        self._stopping = False
        self._version = 0
        self._schema = 0
        self._notifications = Notifications(file.path)
        self._thread = threading.Thread(target=self._run, name="sqlite-watch", daemon=True)
        self._thread.start()

    def add(self, watch: Watch[Any]) -> None:
        with self._lock:
            if not self._stopping:
                self._watches.append(watch)
                self._notifications.nudge()

    def stop(self) -> None:
        with self._lock:
            if not self._stopping:
                self._stopping = True
                self._notifications.nudge()
            for watch in self._watches:
                watch.close()
        if threading.current_thread() is not self._thread:
            self._thread.join(timeout=5)

    def _run(self) -> None:
        fault = ""
        while not self._stopping:
            try:
                self._catch_up()
                fault = ""
            except PodnicError as error:
                if str(error) != fault:
                    log.warning("watches wait: %s", error)
                fault = str(error)
            time.sleep(_GATHER_SECONDS)
            self._notifications.wait()
            if self.wrote_here:
                time.sleep(_OWN_WRITE_SECONDS)
                self.wrote_here = False
        with self._lock:
            self._notifications.close()

    def _catch_up(self) -> None:
        with self._lock:
            self._watches = [watch for watch in self._watches if not watch.closed]
            watches = list(self._watches)
        changes = self._next_changes()
        if changes is None:
            for watch in watches:
                watch.synced = False
        synced = [watch for watch in watches if watch.synced]
        for row in changes or ():
            for watch in synced:
                watch.offer(row)
        for watch in watches:
            if not watch.synced:
                watch.start_over(self._file)

    def _next_changes(self) -> list[rows.Row] | None:
        """None if they cannot be told: too many, or a backup was restored."""
        [(latest, schema)] = self._file.read(
            """SELECT (SELECT coalesce(max(version), 0) FROM objects), schema_version
            FROM pragma_schema_version"""
        )
        if schema == self._schema and 0 <= latest - self._version < REMOVALS_KEPT:
            changes = rows.since(self._file, self._version) if latest > self._version else []
            latest = changes[-1].version if changes else latest
            if latest - self._version < REMOVALS_KEPT:
                self._version = latest
                return changes
        self._version, self._schema = latest, schema
        return None
