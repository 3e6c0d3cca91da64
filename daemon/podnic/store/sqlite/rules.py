"""What the Kubernetes API server does to an object on each write, as pure functions."""

import uuid
from typing import Any

from podnic.model.base import Resource, now
from podnic.store.protocol import Refused, Selector

Wire = dict[str, Any]

_SET_BY_STORE = ("uid", "generation", "creationTimestamp", "deletionTimestamp")


def created(item: Resource) -> Wire:
    if item.NAMESPACED and not item.namespace:
        raise Refused(f"{item.KIND} {item.name} has no namespace", fix="set metadata.namespace")
    wire = _written_by_client(item)
    uid = str(uuid.uuid4())
    if not item.name:
        if not item.metadata.generate_name:
            raise Refused(f"a {item.KIND} has no name", fix="set metadata.name")
        wire["metadata"]["name"] = item.metadata.generate_name + uid[:8]
    wire["metadata"].update(uid=uid, generation=1, creationTimestamp=_timestamp())
    return wire


def updated(old: Wire, item: Resource) -> Wire:
    wire, before = _written_by_client(item), old["metadata"]
    added = set(item.metadata.finalizers) - set(before.get("finalizers", ()))
    if added and "deletionTimestamp" in before:
        raise Refused(f"{item.KIND} {item.key} is being deleted, and takes no new finalizer")
    wire["metadata"].update({key: before[key] for key in _SET_BY_STORE if key in before})
    if "status" in old:
        wire["status"] = old["status"]
    if {**wire, "metadata": before} != old:
        wire["metadata"]["generation"] += 1
    return wire


def with_status(old: Wire, item: Resource) -> Wire:
    wire = {key: value for key, value in old.items() if key != "status"}
    if status := item.to_wire().get("status"):
        wire["status"] = status
    return wire


def deleted(old: Wire) -> Wire:
    before = old["metadata"]
    if "deletionTimestamp" in before:
        return old
    marks = {"deletionTimestamp": _timestamp(), "generation": before["generation"] + 1}
    return {**old, "metadata": {**before, **marks}}


def is_removed(wire: Wire) -> bool:
    return "deletionTimestamp" in wire["metadata"] and not wire["metadata"].get("finalizers")


def matches(wire: Wire, selector: Selector) -> bool:
    metadata = wire["metadata"]
    labels = metadata.get("labels", {})
    return (
        selector.namespace in ("", metadata.get("namespace", selector.namespace))
        and all(labels.get(key) == value for key, value in selector.labels.items())
        and all(labels.get(key) in texts for key, texts in selector.among.items())
        and all(_field(wire, path) == value for path, value in selector.fields.items())
    )


def _field(wire: Wire, path: str) -> str:
    value: object = wire
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _written_by_client(item: Resource) -> Wire:
    wire = item.to_wire()
    wire.pop("status", None)
    for key in (*_SET_BY_STORE, "resourceVersion"):
        wire["metadata"].pop(key, None)
    if not item.NAMESPACED:
        wire["metadata"].pop("namespace", None)
    return wire


def _timestamp() -> str:
    return f"{now().isoformat()[:19]}Z"
