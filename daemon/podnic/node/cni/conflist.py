"""The CNI config that tells the runtime, and so kubelet, that this node has a network.

Other software chains its plugins into the same file, so podnic writes only its own entries.
"""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from podnic.ipam.selection.requester import DEFAULT_NETWORK
from podnic.model.errors import InvalidRequest, IOFailure

log = logging.getLogger(__name__)

FILE_NAME = "10-podnic.conflist"
_CHAINED = "chained"
"""In podnic's entry: the types that came from --chain, and go when that no longer has them."""

Plugin = Mapping[str, Any]


def parse_chain(text: str) -> tuple[Plugin, ...]:
    fix = """write one like '[{"type": "tuning"}]'"""
    try:
        chain = json.loads(text or "[]")
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"--chain is not JSON: {error}", fix=fix) from None
    if not _is_plugins(chain) or any(each["type"] == "podnic" for each in chain):
        raise InvalidRequest('--chain must list other plugins, each with its "type"', fix=fix)
    return tuple(chain)


def render(
    socket: Path,
    service_cidrs: Sequence[str],
    host_cidrs: Sequence[str],
    chain: Sequence[Plugin] = (),
) -> str:
    plugin: dict[str, object] = {
        "type": "podnic",
        "socket": str(socket),
        "serviceCIDRs": list(service_cidrs),
        **({"hostCIDRs": list(host_cidrs)} if host_cidrs else {}),
        "capabilities": {"portMappings": True, "bandwidth": True},
        **({_CHAINED: [each["type"] for each in chain]} if chain else {}),
    }
    # containerd 1.6 runs an ADD under 1.1.0, and then rejects its result.
    return _text({"cniVersion": "1.0.0", "name": DEFAULT_NETWORK, "plugins": [plugin, *chain]})


def merged(stored: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The stored config, with podnic's entries in the place of those that it wrote before."""
    plugins = stored["plugins"]
    place = next((at for at, each in enumerate(plugins) if each["type"] == "podnic"), 0)
    earlier = plugins[place].get(_CHAINED) if plugins else None
    ours = [
        *(each["type"] for each in own["plugins"]),
        *(earlier if isinstance(earlier, list) else ()),
    ]
    before, after = (
        [each for each in part if each["type"] not in ours]
        for part in (plugins[:place], plugins[place:])
    )
    return {**own, **stored, "plugins": [*before, *own["plugins"], *after]}


def write(directory: Path, text: str) -> None:
    """Atomically, and only if it says something else: every write makes the runtime load it."""
    path, draft = directory / FILE_NAME, directory / f".{FILE_NAME}.tmp"
    try:
        found = path.read_bytes() if path.exists() else b""
        if stored := _parse(found):
            wanted = merged(stored, json.loads(text))
            # The runtime reads no byte order mark.
            if wanted == stored and json.detect_encoding(found) == "utf-8":
                return
            text = _text(wanted)
        elif found.strip():
            (copy := directory / f".{FILE_NAME}.damaged").write_bytes(found)
            log.warning("%s is no CNI config; it is replaced, and kept as %s", path, copy)
        directory.mkdir(parents=True, exist_ok=True)
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise IOFailure(f"--cni-conf-dir: cannot write {path}: {error.strerror}") from error
    log.info("wrote %s", path)


def _parse(found: bytes) -> dict[str, Any] | None:
    try:
        stored = json.loads(found)
    except (ValueError, RecursionError):
        return None
    return stored if isinstance(stored, dict) and _is_plugins(stored.get("plugins")) else None


def _is_plugins(found: Any) -> bool:
    return isinstance(found, list) and all(
        isinstance(each, dict) and isinstance(each.get("type"), str) for each in found
    )


def _text(config: Mapping[str, Any]) -> str:
    return json.dumps(config, indent=2) + "\n"
