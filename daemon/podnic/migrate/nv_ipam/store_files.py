"""A node's own record of the addresses that it gave out, which no pod's status need show."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from podnic.migrate.findings import Findings
from podnic.model import values

_VERSION = 1
_GO_ESCAPES = {ord(letter): f"\\u{ord(letter):04x}" for letter in "<>&\u2028\u2029"}


# The fields are in the order of Go's structs, on which the checksum depends.
class _Metadata(BaseModel):
    create_time: str = ""
    pod_uuid: str = ""
    pod_name: str = ""
    pod_namespace: str = ""
    device_id: str = ""
    pool_config_snapshot: str = ""


class Entry(BaseModel):
    container_id: str
    interface_name: str
    ip_address: str
    metadata: _Metadata = _Metadata()
    released_at: str = ""
    """Set after DEL, while the address cools down. It is outside the checksum."""


class _Pool(BaseModel):
    name: str = ""
    entries: dict[str, Entry] | None = None
    last_pool_config: str = ""
    last_reserved_ip: str = ""


class _Root(BaseModel):
    version: int
    checksum: int = 0
    pools: dict[str, _Pool] | None = None


_ROOT = TypeAdapter(_Root)


@dataclass(frozen=True)
class Reservation:
    node: str
    pool: str
    address: values.IP
    entry: Entry


def read(node: str, path: Path, findings: Findings) -> list[Reservation]:
    """Newest first. A directory is the host-local state that nv-ipam kept before it had a store."""
    place = f"store file {path} of node {node}"
    try:
        entries = list((_host_local if path.is_dir() else _stored)(path, place, findings))
        entries.sort(key=lambda each: each[1].metadata.create_time, reverse=True)
        return [Reservation(node, pool, values.parse_ip(e.ip_address), e) for pool, e in entries]
    except OSError as error:
        findings.faults.append(f"{place} cannot be read: {error.strerror}; copy it again")
    except ValueError as error:
        findings.faults.append(f"{place}: {error}")
    return []


def _stored(path: Path, place: str, findings: Findings) -> Iterator[tuple[str, Entry]]:
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    if not text.strip():
        findings.notes.append(f"{place} is empty; if the node's own is not, copy it again")
        return
    root = findings.parse_json(_ROOT, text, place)
    if root is None:
        return
    if root.version != _VERSION:
        raise ValueError(f"its version is {root.version}, and podnic reads only {_VERSION}")
    if root.checksum != _checksum(root):
        raise ValueError(
            f"its checksum is {root.checksum}, but its content gives {_checksum(root)}; "
            "copy it again, unedited"
        )
    for name, pool in (root.pools or {}).items():
        for entry in (pool.entries or {}).values():
            if not entry.released_at or entry.released_at.startswith("0001-"):
                yield name, entry


def _host_local(directory: Path, place: str, findings: Findings) -> Iterator[tuple[str, Entry]]:
    if not any(each.is_dir() for each in directory.iterdir()):
        findings.notes.append(
            f"{place} has no pool's directory; if the node has pods, copy state/host-local itself"
        )
    for path in sorted(directory.glob("*/*")):
        if path.name != "lock" and not path.name.startswith("last_reserved_ip"):
            if len(lines := path.read_text().split()) != 2:
                raise ValueError(
                    f"{path} should hold a container id and an interface; copy it again"
                )
            entry = Entry(container_id=lines[0], interface_name=lines[1], ip_address=path.name)
            yield path.parent.name, entry


def _checksum(root: _Root) -> int:
    """FNV-1a of the JSON that Go would write with a checksum of 0."""
    document: dict[str, Any] = root.model_dump() | {"checksum": 0}
    document["pools"] = _by_key(document["pools"])
    for pool in (document["pools"] or {}).values():
        pool["entries"] = _by_key(pool["entries"])
        for entry in (pool["entries"] or {}).values():
            del entry["released_at"]
    text = json.dumps(document, separators=(",", ":"), ensure_ascii=False).translate(_GO_ESCAPES)
    digest = 0x811C9DC5
    for byte in text.encode(errors="replace"):
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return digest


def _by_key(mapping: dict[str, Any] | None) -> dict[str, Any] | None:
    return mapping and dict(sorted(mapping.items()))
