"""Many connections at once, to see which of them get an answer."""

import select
import socket
import struct
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

_KINDS = {
    "TCP": (socket.SOCK_STREAM, 0),
    "UDP": (socket.SOCK_DGRAM, 0),
    "SCTP": (socket.SOCK_STREAM, 132),
}
_FAMILIES = socket.AF_INET, socket.AF_INET6
_RESET = struct.pack("ii", 1, 0)


@dataclass(eq=False)
class End:
    name: str
    host: object
    ips: tuple
    node: str = ""
    namespace: str | None = None
    labels: dict = field(default_factory=dict)
    ports: dict = field(default_factory=dict)
    is_podnics: bool = False
    cluster_ips: tuple = ()

    def __repr__(self):
        return self.name


class Probe(NamedTuple):
    source: End
    destination: End
    family: int
    protocol: str
    port: int
    by_service: bool = False


class Prober(ExitStack):
    """It listens at every end, and answers only during `answered`, all in one thread."""

    def __init__(self, ends, ports, protocols=("TCP", "UDP"), quiet_seconds=0.03):
        super().__init__()
        self._servers, self._quiet_seconds = {}, quiet_seconds
        for end in ends:
            with end.host.entered():
                for ip in end.ips:
                    for protocol in protocols:
                        for port in ports:
                            self._listen(ip, protocol, port)

    def answered(self, probes):
        """Those that were answered before the wire fell quiet. Only a whole exchange counts."""
        by_source, found = defaultdict(list), set()
        for probe in probes:
            by_source[probe.source].append(probe)
        for source, own in by_source.items():
            with ExitStack() as opened:
                with source.host.entered():
                    clients = {self._begin(opened, probe): probe for probe in own}
                found |= self._finish(
                    {each.fileno(): (each, clients[each]) for each in clients if each}
                )
        return found

    def _listen(self, ip, protocol, port):
        server = self.enter_context(socket.socket(_FAMILIES[":" in ip], *_KINDS[protocol]))
        server.setblocking(False)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((ip, port))
        if protocol != "UDP":
            server.listen(256)
        self._servers[server.fileno()] = server

    def _begin(self, opened, probe):
        client = opened.enter_context(
            socket.socket(_FAMILIES[probe.family], *_KINDS[probe.protocol])
        )
        client.setblocking(False)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
        ips = probe.destination.cluster_ips if probe.by_service else probe.destination.ips
        try:
            with suppress(BlockingIOError):
                client.connect((ips[probe.family], probe.port))
            if probe.protocol == "UDP":
                client.send(b"?")
        except PermissionError:  # The kernel tells a sender that its own rules drop.
            return None
        return client

    def _finish(self, clients):
        found, poller = set(), select.poll()
        for descriptor in (*clients, *self._servers):
            poller.register(descriptor, select.POLLIN)
        end = time.monotonic() + 30
        while time.monotonic() < end and (ready := poller.poll(self._quiet_seconds * 1000)):
            for descriptor, _ in ready:
                if descriptor in self._servers:
                    _answer(self._servers[descriptor])
                    continue
                client, probe = clients[descriptor]
                poller.unregister(descriptor)
                with suppress(OSError):
                    found |= {probe} if client.recv(1) == b"!" else set()
        return found


def _answer(server):
    with suppress(OSError):
        if server.type == socket.SOCK_DGRAM:
            server.sendto(b"!", server.recvfrom(1)[1])
        else:
            with server.accept()[0] as connection:
                connection.send(b"!")
