"""The lab's two images, made from a static busybox because nodes can reach no registry."""

import hashlib
import io
import json
import platform
import shutil
import tarfile
from pathlib import Path

from podnic.lab.cluster.api import Object
from podnic.lab.cluster.programs import LabError, run

PAUSE = "lab.local/pause:1"
WEB = "lab.local/web:1"
"""busybox, with HTTP on port 8080. /cgi-bin/who gives the pod's name and the caller's address."""

OCI = "application/vnd.oci.image"
COMMANDS = {
    PAUSE: ["sleep", "2147483647"],
    # PID 1 ignores a signal for which it has no handler.
    WEB: ["sh", "-c", "trap exit TERM; httpd -f -p 8080 -h /www & wait"],
}
PAGES = {
    "www/index.html": b"ok\n",
    "www/cgi-bin/who": b'#!/bin/sh\necho; echo "$(hostname) $REMOTE_ADDR"\n',
}


def write_archive(path: Path) -> None:
    """Write both images as one OCI archive."""
    blobs: dict[str, bytes] = {}

    def store(kind: str, content: bytes | Object) -> Object:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    layer = store("layer.v1.tar", _root_file_system())
    manifests = []
    for name, command in COMMANDS.items():
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], "Cmd": command},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        parts = {"schemaVersion": 2, "config": store("config.v1+json", config), "layers": [layer]}
        annotations = {"io.containerd.image.name": name}
        manifests.append({**store("manifest.v1+json", parts), "annotations": annotations})
    index = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
    layout = b'{"imageLayoutVersion": "1.0.0"}'
    path.write_bytes(_tar({**blobs, "index.json": index, "oci-layout": layout}))


def _root_file_system() -> bytes:
    busybox = shutil.which("busybox")
    if not busybox:
        raise LabError("the lab's images need a static busybox: install busybox-static")
    applets = set(run([busybox, "--list"]).stdout.split()) - {"busybox"}
    links = {f"bin/{applet}": "busybox" for applet in sorted(applets)}
    return _tar({"bin/busybox": Path(busybox).read_bytes(), "tmp/.keep": b"", **PAGES, **links})


def _tar(entries: dict[str, bytes | str]) -> bytes:
    """Bytes are a file's content, and a string is a symbolic link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
