"""A copy of what a migration removes, as a List that `kubectl apply --server-side` puts back.

A second run finds less to remove, so it adds to the copy and never replaces it.
"""

import json
import os
from pathlib import Path
from typing import Any

from podnic.migrate.cluster import ConfigMap
from podnic.migrate.findings import Faulty
from podnic.migrate.takeover import Takeover
from podnic.model.base import Key, Metadata
from podnic.model.kube.core import Node
from podnic.store.protocol import Store

DATA_KEY = "backup.json"


def has_removals(takeover: Takeover) -> bool:
    return bool(_originals(takeover))


def save_to_file(takeover: Takeover, path: Path) -> None:
    earlier = path.read_text(errors="replace") if path.exists() else ""
    text = _extended(earlier, takeover, f"{path}", "pass another --backup")
    scratch = path.with_name(f".{path.name}.new")
    with scratch.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def save_to_cluster(takeover: Takeover, store: Store, key: Key) -> None:
    earlier = store.get(ConfigMap, key.name, key.namespace)
    old_text = earlier.data.get(DATA_KEY, "") if earlier else ""
    data = {DATA_KEY: _extended(old_text, takeover, f"ConfigMap {key}", "delete it")}
    if earlier is None:
        store.create(
            ConfigMap(metadata=Metadata(name=key.name, namespace=key.namespace), data=data)
        )
    elif earlier.data != data:
        store.update(earlier.replace(data=data))


def _extended(earlier: str, takeover: Takeover, place: str, fix: str) -> str:
    try:
        items = json.loads(earlier)["items"] if earlier else []
        saved = {_identity(item): item for item in items}
    except (ValueError, LookupError, TypeError):
        raise Faulty([f"{place} exists, and is no backup of a migration; {fix}"]) from None
    for item in _originals(takeover):
        if saved.setdefault(_identity(item), item) != item:
            kind, name = _identity(item)
            raise Faulty([f"{place} already has another copy of {kind} {name}; {fix}"])
    lines = ",\n".join(json.dumps(item) for item in saved.values())
    return f'{{"apiVersion": "v1", "kind": "List", "items": [\n{lines}\n]}}\n'


def _identity(item: dict[str, Any]) -> tuple[str, str]:
    return item["kind"], item["metadata"]["name"]


def _originals(takeover: Takeover) -> list[dict[str, Any]]:
    items = []
    for key, nodes in takeover.annotations.items():
        for node in nodes:
            # With its UID, applying it cannot bring back a node that has left.
            annotations = {key: node.metadata.annotations[key]}
            kept = Metadata(name=node.name, uid=node.uid, annotations=annotations)
            items.append(Node(metadata=kept).to_wire())
    if config_map := takeover.config_map:
        old = config_map.metadata
        kept = Metadata(
            name=old.name, namespace=old.namespace, labels=old.labels, annotations=old.annotations
        )
        items.append(config_map.replace(metadata=kept).to_wire())
    return items
