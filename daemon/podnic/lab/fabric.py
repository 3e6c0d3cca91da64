"""A small network with no way out.

    client ── router ── switch ─┬─ neighbour
                                └─ nodes: eth0, and spare NICs nic0, nic1, ... that are down

The LAN is 192.0.2.0/24 and 2001:db8::/64. The router is .1, the neighbour .2, and nodes count
from .11, so give pods .50 and above.
"""

import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeVar

from podnic.lab.hosts import LabHost, LabSandbox
from podnic.net import interfaces
from podnic.net.netlink import links

SUBNET_V4, GATEWAY_V4 = "192.0.2.0/24", "192.0.2.1"
SUBNET_V6, GATEWAY_V6 = "2001:db8::/64", "2001:db8::1"
CLIENT_V4, CLIENT_V6 = "198.51.100.2", "2001:db8:1::2"

_H = TypeVar("_H", bound=LabHost)
_FORWARDING = {"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1}
# A new namespace inherits IPv4 settings from the machine, which must not change the outcome.
_DEFAULTS = {
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv6/conf/default/accept_dad": 0,
    "ipv6/conf/default/accept_ra": 0,
}


class Station(LabHost):
    """A host with eth0 on the LAN."""

    def __init__(self, name: str, number: int) -> None:
        super().__init__(name)
        self.number, self.gateways = number, (GATEWAY_V4, GATEWAY_V6)
        self.ipv4 = f"192.0.2.{number}"
        self.ipv6 = f"2001:db8::{number}"


class Fabric:
    def __init__(self) -> None:
        self.nodes: dict[str, Station] = {}
        self._sandboxes: list[LabSandbox] = []
        self._serials = itertools.count(1)
        self._node_numbers = itertools.count(11)
        self._cleanup = ExitStack()
        with self._cleanup:  # Unwinds only if building fails.
            scratch = tempfile.TemporaryDirectory(prefix="podnic-")
            self.directory = Path(self._cleanup.enter_context(scratch))
            """Scratch space with a short path, for sockets too. It goes with the fabric."""
            self.switch = self._own(LabHost("switch"))
            self.switch.write_sysctls({"ipv6/conf/default/disable_ipv6": 1})
            self.switch.ip("link add lan up type bridge mcast_snooping 0")
            self.router = self._station("router", 1)
            self.neighbour = self._station("neighbour", 2)
            self.client = self._client()
            self._cleanup = self._cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def add_node(self, name: str, nics: int = 0) -> Station:
        """A node that forwards packets, as Kubernetes nodes do."""
        node = self.nodes[name] = self._station(name, next(self._node_numbers))
        node.write_sysctls(_FORWARDING)
        self.add_nics(node, *(f"nic{number}" for number in range(nics)))
        return node

    def add_rack(self, name: str) -> Station:
        """A node that is not on the LAN. It has a link to the router, and subnets of its own."""
        number = next(self._node_numbers)
        node = self.nodes[name] = self._own(Station(name, number))
        node.ipv4, node.ipv6 = f"198.18.{number}.2", f"2001:db8:a:{number}::2"
        node.gateways = f"198.18.{number}.1", f"2001:db8:a:{number}::1"
        node.write_sysctls(_FORWARDING)
        port = f"rack{number} index {100_000 + next(self._serials)}"
        self.router.ip(f"link add {port} up type veth peer name eth0 netns {node.path}")
        _address(node, "eth0", node.ipv4, node.ipv6, node.gateways)
        _address(self.router, f"rack{number}", *node.gateways)
        return node

    def add_nics(self, host: LabHost, *names: str, mac: str = "") -> None:
        """Cable new links, which are down, to the switch. There each has port `port_of(...)`.

        They are veths: unlike hardware, one is destroyed with the namespace that it is in.
        """
        address = f"address {mac}" if mac else ""
        commands = (
            f"link add {self._new_port()} up master lan type veth "
            f"peer name {name} {address} netns {host.path}"
            for name in names
        )
        if names:
            self.switch.ip(*commands)

    def port_of(self, host: LabHost, name: str = "eth0") -> str:
        """The switch's end of a link. Set it down to pull the cable."""
        port = links.at(self.switch, _link(host, name).lower)
        assert port
        return port.name

    def add_sandbox(self, name: str = "pod") -> LabSandbox:
        """An empty namespace for a pod, which any node can be asked to serve."""
        path = self.directory / f"netns-{next(self._serials)}"
        sandbox = self._cleanup.enter_context(LabSandbox(name, path))
        self._sandboxes.append(sandbox)
        return sandbox

    def sandboxes(self) -> list[LabSandbox]:
        """Those that were not destroyed."""
        return [each for each in self._sandboxes if each.fd >= 0]

    def _new_port(self) -> str:
        # The kernel is slow to report the carrier of a veth whose ends have the same index.
        serial = next(self._serials)
        return f"port{serial} index {100_000 + serial}"

    def _own(self, host: _H) -> _H:
        self._cleanup.enter_context(host)
        host.write_sysctls(_DEFAULTS)
        return host

    def _station(self, name: str, number: int) -> Station:
        station = self._own(Station(name, number))
        self.add_nics(station, "eth0")
        gateways = () if station.ipv4 == GATEWAY_V4 else (GATEWAY_V4, GATEWAY_V6)
        _address(station, "eth0", station.ipv4, station.ipv6, gateways)
        return station

    def _client(self) -> LabHost:
        client = self._own(LabHost("client"))
        gateways = ("198.51.100.1", "2001:db8:1::1")
        self.router.write_sysctls(_FORWARDING)
        self.router.ip(f"link add eth1 up type veth peer name eth0 netns {client.path}")
        _address(client, "eth0", CLIENT_V4, CLIENT_V6, gateways)
        _address(self.router, "eth1", *gateways)
        return client


def _address(
    host: LabHost, name: str, ipv4: str, ipv6: str, gateways: tuple[str, ...] = ()
) -> None:
    host.ip(
        f"link set {name} up",
        f"address add {ipv4}/24 dev {name}",
        f"address add {ipv6}/64 dev {name} nodad",
        *(f"route add default via {gateway}" for gateway in gateways),
    )
    interfaces.await_carrier(host, _link(host, name).index)


def _link(host: LabHost, name: str) -> links.Link:
    link = host.link(name)
    if link is None:
        raise LookupError(f"{host.name} has no link {name}")
    return link
