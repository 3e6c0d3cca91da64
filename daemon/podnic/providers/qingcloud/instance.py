"""Which VM this node is. A metadata service is never asked."""

from pathlib import Path

from podnic.model.kube.core import Node

ANNOTATION = "node.beta.kubernetes.io/instance-id"
FILE = Path("/etc/qingcloud/instance-id")


def find_instance_id(flag: str | None, node: Node | None, file: Path = FILE) -> str:
    """From the flag, else the node's annotation, else the file. Empty if none has it."""
    annotated = node.metadata.annotations.get(ANNOTATION, "") if node else ""
    return (flag or "").strip() or annotated.strip() or _read(file)


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError):
        return ""
