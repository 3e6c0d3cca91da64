"""Gives the stand-in's NICs a body: a veth from a lab switch into the VM's namespace."""

import itertools
import logging
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from podnic.lab.qingcloud.resources import NIC
from podnic.model.errors import PodnicError

log = logging.getLogger(__name__)


class Switch(Protocol):
    def ip(self, *commands: str) -> object: ...

    def nft(self, rules: str, /) -> object: ...


class HotPlug:
    def __init__(self, switch: Switch, bridge: str, namespaces: Mapping[str, str | Path]) -> None:
        """`namespaces` has the path of each VM's. Every VxNet is on the one bridge."""
        self._switch, self._bridge, self._namespaces = switch, bridge, namespaces
        self._numbers = itertools.count(1)
        self._ports: dict[str, str] = {}

    def plug(self, nic: NIC, vm: str) -> None:
        number = next(self._numbers)
        port = self._ports[nic.id] = f"cloud{number}"
        # The kernel is slow to report the carrier of a veth whose ends have the same index.
        self._ip(
            f"link add {port} index {200_000 + number} up master {self._bridge} type veth "
            f"peer name ens{number + 8} address {nic.id} netns {self._namespaces[vm]}"
        )
        if nic.bound:
            self._switch.nft(_binding(port, nic))

    def unplug(self, nic: NIC) -> None:
        """Deleting the switch's end takes the other with it, also out of a pod."""
        self._ip(f"link delete {self._ports.pop(nic.id)}")

    def _ip(self, command: str) -> None:
        try:
            self._switch.ip(command)
        except (PodnicError, OSError, subprocess.SubprocessError) as error:
            # Unlike hardware, a veth is destroyed with its namespace.
            log.info("the VM or its pod is gone: %s", error)


def _binding(port: str, nic: NIC) -> str:
    return f"""
        table netdev {port} {{
            chain binding {{
                type filter hook ingress device "{port}" priority 0
                ether saddr != {nic.id} drop
                ip saddr != {nic.address} drop
            }}
        }}
    """
