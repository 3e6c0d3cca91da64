"""One CNI call, checked before anything is touched."""

import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from podnic.model import values
from podnic.model.attachment import AttachmentKey
from podnic.model.errors import IncompatibleVersion, InvalidEnvironment, InvalidRequest, Undecodable
from podnic.node.cni.config import NetworkConfig, ipam_type, parse_config

VERSIONS = ("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")
MAX_STDIN_BYTES = 1 << 20

_FIRST_VERSION = {
    "ADD": "0.3.0",
    "DEL": "0.3.0",
    "CHECK": "0.4.0",
    "GC": "1.1.0",
    "STATUS": "1.1.0",
}
_LISTS = ("cni.dev/valid-attachments", "cni.dev/attachments")
_IDENTIFIER = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_.\-]{0,254}")
_ARGUMENTS = (
    *("IgnoreUnknown", "IP", "MAC", "MTU", "GATEWAY"),
    *("PODNIC_POOL", "PODNIC_CLAIM", "PODNIC_EXISTING_CLAIM", "PODNIC_RETAIN"),
    *("PODNIC_PLUG", "PODNIC_STANDBY"),
    *(f"K8S_POD_{part}" for part in ("NAMESPACE", "NAME", "UID", "INFRA_CONTAINER_ID")),
)


@dataclass(frozen=True)
class Call:
    """Parts are checked when they are first used, so DEL can do without most of them."""

    verb: str
    container_id: str
    netns: str
    interface: str
    args: str
    document: Mapping[str, Any]

    @property
    def version(self) -> str:
        """The version to answer in, even if it is an error about the version."""
        version = self.document.get("cniVersion")
        return version if isinstance(version, str) and version in VERSIONS else VERSIONS[-1]

    def check_verb(self) -> None:
        if self.verb not in _FIRST_VERSION:
            raise InvalidEnvironment(
                f"CNI_COMMAND is {self.verb!r}", fix=f"use {', '.join(_FIRST_VERSION)} or VERSION"
            )
        version, first = self.document.get("cniVersion"), _FIRST_VERSION[self.verb]
        if self.verb != "DEL" and (version != self.version or self.version < first):
            allowed = ", ".join(each for each in VERSIONS if each >= first)
            raise IncompatibleVersion(
                f"cniVersion is {version!r}", fix=f"{self.verb} needs {allowed}"
            )

    @cached_property
    def key(self) -> AttachmentKey:
        if not _IDENTIFIER.fullmatch(self.container_id):
            raise InvalidEnvironment(
                f"CNI_CONTAINERID is {self.container_id[:80]!r}",
                fix="set it to at most 255 letters, digits, '_', '.' and '-', starting with a "
                "letter or digit",
            )
        try:
            return AttachmentKey(self.container_id, values.parse_interface_name(self.interface))
        except ValueError as error:
            raise InvalidEnvironment(f"CNI_IFNAME: {error}") from None

    @property
    def sandbox_path(self) -> str:
        if not self.netns.startswith("/") or not self.netns.isprintable():
            raise InvalidEnvironment(
                f"CNI_NETNS is {self.netns[:200]!r}",
                fix="set it to the absolute path of a namespace",
            )
        return self.netns

    @property
    def network(self) -> str:
        name = self.document.get("name")
        if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
            raise InvalidRequest(
                'config key "name" is missing or invalid',
                fix="set it to letters, digits, '_', '.' and '-', starting with a letter or digit",
            )
        return name

    @cached_property
    def config(self) -> NetworkConfig:
        return parse_config({**self.document, "name": self.network})

    @property
    def ipam_type(self) -> str:
        return ipam_type(self.document)

    @cached_property
    def arguments(self) -> dict[str, str]:
        """CNI_ARGS, without the empty ones."""
        found = {}
        for pair in filter(None, self.args.split(";")):
            key, equals, value = pair.partition("=")
            if not equals or not pair.isprintable():
                raise InvalidEnvironment(
                    f"CNI_ARGS has {pair[:80]!r}", fix="write KEY=VALUE;KEY=VALUE"
                )
            found[key.strip()] = value.strip()
        lenient = found.get("IgnoreUnknown", "").lower() in ("1", "true")
        for key in found.keys() - _ARGUMENTS:
            if not lenient or key.upper().startswith("PODNIC_"):
                near = difflib.get_close_matches(key[:80].upper(), _ARGUMENTS, n=1)
                fix = f"write {near[0]}" if near else "remove it, or add IgnoreUnknown=1"
                raise InvalidEnvironment(f"CNI_ARGS has the unknown key {key[:80]!r}", fix=fix)
        return {key: value for key, value in found.items() if value}

    @property
    def valid_attachments(self) -> set[AttachmentKey] | None:
        """What GC must keep. None if the runtime did not say, and then it collects nothing."""
        for key in _LISTS:
            if key in self.document:
                listed = self.document[key]
                if listed is None:
                    return set()
                if isinstance(listed, list) and all(map(_is_attachment, listed)):
                    return {AttachmentKey(each["containerID"], each["ifname"]) for each in listed}
                raise InvalidRequest(f'config key "{key}" must list {{containerID, ifname}}')
        return None

    @property
    def lists_attachments(self) -> bool:
        """False for `null`. Go writes an empty list so, and CRI-O one that it does not know."""
        return any(self.document.get(key) is not None for key in _LISTS)


def _is_attachment(entry: object) -> bool:
    return isinstance(entry, dict) and all(
        isinstance(entry.get(key), str) for key in ("containerID", "ifname")
    )


def decode_stdin(stdin: bytes) -> dict[str, Any]:
    if len(stdin) > MAX_STDIN_BYTES:
        raise Undecodable(f"the network config is over {MAX_STDIN_BYTES} bytes", fix="shorten it")
    try:
        document = json.loads(stdin)
    except (ValueError, RecursionError) as error:
        raise Undecodable(f"the network config on stdin is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise Undecodable("the network config on stdin must be a JSON object")
    return document
