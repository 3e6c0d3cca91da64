"""The CNI config that tells the runtime, and so kubelet, that this node has a network."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from podnic.ipam.selection.requester import DEFAULT_NETWORK
from podnic.model.errors import IOFailure

log = logging.getLogger(__name__)

FILE_NAME = "10-podnic.conflist"


def render(socket: Path, service_cidrs: Sequence[str], host_cidrs: Sequence[str]) -> str:
    plugin: dict[str, object] = {
        "type": "podnic",
        "socket": str(socket),
        "serviceCIDRs": list(service_cidrs),
        **({"hostCIDRs": list(host_cidrs)} if host_cidrs else {}),
        "capabilities": {"portMappings": True, "bandwidth": True},
    }
    # containerd 1.6 runs an ADD under 1.1.0, and then rejects its result.
    config = {"cniVersion": "1.0.0", "name": DEFAULT_NETWORK, "plugins": [plugin]}
    return json.dumps(config, indent=2) + "\n"


def write(directory: Path, text: str) -> None:
    """Atomically, and only if it differs: every write makes the runtime load it again."""
    path, draft = directory / FILE_NAME, directory / f".{FILE_NAME}.tmp"
    try:
        if path.exists() and path.read_bytes() == text.encode():
            return
        directory.mkdir(parents=True, exist_ok=True)
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise IOFailure(f"--cni-conf-dir: cannot write {path}: {error.strerror}") from error
    log.info("wrote %s", path)
