"""Reading the embedded store: the queries, and objects made from their rows."""

import json
from functools import lru_cache
from typing import NamedTuple, cast

from pydantic import ValidationError

from podnic.model.base import Key, Resource
from podnic.store import unreadable
from podnic.store.protocol import Listed, R, Selector, Unreadable
from podnic.store.sqlite import rules as rules
from podnic.store.sqlite.database import DatabaseFile

_COLUMNS = "version, kind, namespace, name, body"
_LABELLED = "SELECT version FROM labels WHERE kind = ? AND label = ?"
_MEND = "mend its row or restore a backup; if a later release wrote it, upgrade podnic"
_REMEMBERED = 64
"""Every ADD reads the same pools, and every write is read back by a watch."""


class Row(NamedTuple):
    version: int
    kind: str
    namespace: str
    name: str
    body: str | None
    """None if the object was removed."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


def kind_name(kind: type[Resource] | Resource) -> str:
    group = kind.API_VERSION.rpartition("/")[0]
    return f"{kind.PLURAL}.{group}" if group else kind.PLURAL


def find(file: DatabaseFile, kind: type[Resource], key: Key) -> Row | None:
    rows = file.read(
        f"""SELECT {_COLUMNS} FROM objects
        WHERE kind = ? AND namespace = ? AND name = ? AND body IS NOT NULL""",
        (kind_name(kind), key.namespace if kind.NAMESPACED else "", key.name),
    )
    return Row(*rows[0]) if rows else None


def select(file: DatabaseFile, kind: type[R], selector: Selector) -> list[R]:
    """SQL narrows the rows down by index, and `matching` has the last word."""
    source, parameters = "objects WHERE kind = ? AND body IS NOT NULL", [kind_name(kind)]
    if selector.labels:
        source = f"objects WHERE version IN ({_LABELLED})"
        parameters.append(_rarest_label(file, kind, selector))
    if selector.namespace and kind.NAMESPACED:
        source += " AND namespace = ?"
        parameters.append(selector.namespace)
    for value in (*selector.labels.values(), *selector.fields.values()):
        source += " AND (instr(body, ?) OR NOT json_valid(body))"
        parameters.append(json.dumps(value)[1:-1])
    rows = file.read(f"SELECT {_COLUMNS} FROM {source} ORDER BY namespace, name", parameters)
    found = Listed[R]()
    for row in rows:
        if item := matching(kind, Row(*row), selector, found.unreadable):
            found.append(item)
    return found


def _rarest_label(file: DatabaseFile, kind: type[Resource], selector: Selector) -> str:
    def count(label: str) -> int:
        query = f"SELECT count(*) FROM ({_LABELLED} LIMIT 512)"
        return int(file.read(query, (kind_name(kind), label))[0][0])

    labels = [f"{key}={value}" for key, value in selector.labels.items()]
    return labels[0] if len(labels) == 1 else min(labels, key=count)


def since(file: DatabaseFile, version: int) -> list[Row]:
    query = f"SELECT {_COLUMNS} FROM objects WHERE version > ? ORDER BY version"
    return [Row(*row) for row in file.read(query, (version,))]


def matching(
    kind: type[R], row: Row, selector: Selector, faults: list[Unreadable] | None = None
) -> R | None:
    with unreadable.skipped(faults):
        if row.body is not None and rules.matches(decode(row), selector):
            return parse(kind, row)
    return None


@lru_cache(_REMEMBERED)
def decode(row: Row) -> rules.Wire:
    """The result is shared, so nobody may change it."""
    try:
        # Encoding it fails on the bytes that were not UTF-8.
        wire: rules.Wire = json.loads((row.body or "").encode())
        metadata = wire["metadata"]
        key = Key(metadata.get("namespace", ""), metadata["name"])
        is_set = metadata["uid"] and metadata["generation"] > 0
        if key == row.key and is_set and isinstance(metadata.get("labels", {}), dict):
            return wire
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise Unreadable(f"the stored {row.kind} {row.key} is damaged", fix=f"{_MEND}")


def parse(kind: type[R], row: Row) -> R:
    return cast(R, _parse(kind, row))


@lru_cache(_REMEMBERED)
def _parse(kind: type[Resource], row: Row) -> Resource:
    wire = decode(row)
    metadata = {**wire["metadata"], "resourceVersion": str(row.version)}
    try:
        return kind.model_validate({**wire, "metadata": metadata})
    except ValidationError as error:
        raise unreadable.fault(kind, row.key, error, _MEND) from error
