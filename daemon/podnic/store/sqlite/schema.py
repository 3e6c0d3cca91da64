"""The tables of the embedded store, and the steps that lead from one format to the next.

Every write inserts one row, whose id is the object's new version, and triggers do the rest.
So a write is one statement, and the rows above a version are exactly what changed since.
A row without a body says that the object was removed.
"""

import sqlite3
from pathlib import Path

from podnic.store.protocol import Refused

APPLICATION_ID = int.from_bytes(b"pnic")

REMOVALS_KEPT = 4096
"""A removal is forgotten this many versions later. A watch that lags more starts over."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE objects (
            version INTEGER PRIMARY KEY,
            kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, body TEXT
        )""",
        "CREATE INDEX by_key ON objects (kind, namespace, name) WHERE body IS NOT NULL",
        """CREATE TABLE labels (
            kind TEXT, label TEXT, version INTEGER, PRIMARY KEY (kind, label, version)
        ) WITHOUT ROWID""",
        f"""CREATE TRIGGER supersede AFTER INSERT ON objects BEGIN
            DELETE FROM objects
                WHERE kind = new.kind AND namespace = new.namespace AND name = new.name
                AND body IS NOT NULL AND version != new.version;
            DELETE FROM objects WHERE version = new.version - {REMOVALS_KEPT} AND body IS NULL;
            INSERT INTO labels
                SELECT new.kind, key || '=' || value, new.version
                FROM json_each(new.body, '$.metadata.labels');
        END""",
        """CREATE TRIGGER unlabel AFTER DELETE ON objects WHEN old.body IS NOT NULL BEGIN
            DELETE FROM labels WHERE kind = old.kind AND version = old.version AND label IN (
                SELECT key || '=' || value FROM json_each(old.body, '$.metadata.labels')
            );
        END""",
    ),
)
"""Step n leads from format n to n + 1. Append a step; never edit one that was released."""


def prepare(connection: sqlite3.Connection, path: Path) -> None:
    """Bring the file to the current format, whole or not at all. A refused one is not touched."""
    outdated = _format_of(connection, path) < len(MIGRATIONS)
    connection.execute("PRAGMA journal_mode = WAL").fetchall()
    if outdated:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for step in MIGRATIONS[_format_of(connection, path) :]:
                for statement in step:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _format_of(connection: sqlite3.Connection, path: Path) -> int:
    [(application, found, tables)] = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    ).fetchall()
    if application != APPLICATION_ID and (application or found or tables):
        raise Refused(f"store sqlite:{path} is another program's database", fix="name another file")
    if found > len(MIGRATIONS):
        raise Refused(
            f"store sqlite:{path} has format {found}, and this podnic reads up to "
            f"{len(MIGRATIONS)}",
            fix="upgrade podnic",
        )
    return int(found)
