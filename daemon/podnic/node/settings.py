"""How a daemon was started."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from podnic.ipam.history import Limits
from podnic.model import values
from podnic.model.base import Problem
from podnic.model.errors import InvalidRequest
from podnic.node.cni.conflist import Plugin

MAX_SOCKET_PATH_BYTES = 107


@dataclass(frozen=True)
class Settings:
    node: str
    store: str
    socket: Path
    state_dir: Path
    cni_conf_dir: Path | None = None
    metrics_address: str = ""
    instance_id: str = ""
    service_cidrs: tuple[str, ...] = ()
    host_cidrs: tuple[str, ...] = ()
    reconcile_seconds: float = 10.0
    network_policy: str = "off"
    service_source: str = "node"
    history: Limits = field(default_factory=Limits)
    chain: tuple[Plugin, ...] = ()

    def check(self) -> None:
        for problem in self._problems():
            raise InvalidRequest(str(problem))
        if len(os.fsencode(self.socket)) > MAX_SOCKET_PATH_BYTES:
            raise InvalidRequest(
                f"--socket: {self.socket} is over {MAX_SOCKET_PATH_BYTES} bytes", fix="shorten it"
            )
        if self.socket.exists() and not self.socket.is_socket():
            raise InvalidRequest(
                f"--socket: {self.socket} exists and is no socket", fix="choose another"
            )
        if self.cni_conf_dir and not _can_hold_files(self.cni_conf_dir):
            raise InvalidRequest(
                f"--cni-conf-dir: cannot write in {self.cni_conf_dir}",
                fix="choose a writable directory",
            )

    def _problems(self) -> Iterator[Problem]:
        yield from values.check("--node", values.parse_name, self.node)
        if self.network_policy not in ("off", "audit", "enforce"):
            yield Problem(
                "--network-policy", f"{self.network_policy!r} is not off, audit or enforce"
            )
        if self.service_source not in ("node", "pod"):
            yield Problem("--service-source", f"{self.service_source!r} is not node or pod")
        for cidr in self.service_cidrs:
            yield from values.check("--service-cidr", values.parse_network, cidr)
        for cidr in self.host_cidrs:
            yield from values.check("--host-cidr", values.parse_network, cidr)


def _can_hold_files(directory: Path) -> bool:
    nearest = next(each for each in (directory, *directory.parents) if os.path.lexists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK)
