"""Pods that are plugged as KubeVirt's bridge binding does it, and a namespace for a guest."""

import itertools
import os
import socket
import time
from contextlib import suppress

from podnic.lab import traffic
from podnic.lab.fabric import CLIENT_V4
from podnic.lab.hosts import LabHost, LabSandbox
from podnic.net.netlink import links
from podnic.net.netns.namespace import Namespace
from tests.support.node import services
from tests.support.waiting import eventually

BRIDGE = "k6t-eth0"
_NUMBERS = itertools.count()
_PORT = 7001


class Launcher(LabSandbox):
    """The fabric does not list it, since a standby has the address too, and is mute."""

    def __init__(self, node, name):
        super().__init__(name, node.directory / f"launcher-{next(_NUMBERS)}")
        self.node = node
        node.host.cleanup.callback(self.close)

    def ask(self, *, args=None, config=services.CONFIG, **more):
        own = {"PODNIC_CLAIM": "vm", "PODNIC_PLUG": "veth", "PODNIC_STANDBY": "true", **more}
        self.options = {"config": config, "args": args or own}
        return self

    def add(self):
        self.added = self.node.add(self, **self.options)
        return self.added

    def start(self):
        self.ips = tuple(sorted(self.add().checked().addresses, key=lambda ip: ":" in ip))
        self.mac, self.guest_setup = self.added.mac, list(self._as_dhcp_would())
        self.write_sysctls({"ipv4/conf/all/arp_ignore": 1})
        self.ip(
            "link set eth0 down",
            "address flush dev eth0",
            "link set eth0 name eth0-nic address 02:00:00:00:0b:01",
            f"link add {BRIDGE} up address 02:00:00:00:0b:02 type bridge mcast_snooping 0",
            f"link set eth0-nic up master {BRIDGE}",
            "link set eth0-nic type bridge_slave learning off",
            f"link add eth0 address {self.mac} type bridge",  # It stands for KubeVirt's dummy.
            f"address add {self.ips[0]} dev eth0",
        )
        self.await_port("eth0-nic")
        return self

    def await_port(self, name):
        def state():
            return self.show(f"link show {name}")[0]["linkinfo"]["info_slave_data"]["state"]

        eventually(lambda: state() == "forwarding")

    def check(self):
        return self.node.check(self, self.added, **self.options)

    def end(self):
        self.node.delete(self, **self.options).checked()
        self.close()

    def _as_dhcp_would(self):
        for each in self.added.output["ips"]:
            yield f"address add {each['address']} dev eth0"
        found = [(v, r) for v in (4, 6) for r in self.show(f"-{v} route show dev eth0")]
        for version, route in sorted(found, key=lambda each: "gateway" in each[1]):
            if route.get("protocol") != "kernel":
                everywhere = {4: "0.0.0.0/0", 6: "::/0"}[version]
                via = f"via {route['gateway']}" if "gateway" in route else ""
                yield f"route replace {route['dst'].replace('default', everywhere)} {via} dev eth0"


class Guest(LabHost):
    """It answers with its pod's name."""

    def __init__(self, pod):
        super().__init__(pod.name)
        self.mac = links.pack_mac(pod.mac)
        pod.cleanup.enter_context(self)
        self.write_sysctls({"ipv6/conf/default/accept_dad": 0, "ipv4/conf/all/arp_notify": 0})
        peer = f"peer name eth0 address {pod.mac} netns {self.path}"
        pod.ip(f"link add tap0 index 1000 up master {BRIDGE} type veth {peer}")
        self.ip("link set eth0 up", *pod.guest_setup)
        pod.await_port("tap0")
        eventually(lambda: "tentative" not in self.ip("address show"))
        traffic.serve(self)

    def announce(self):
        """With the RARP that QEMU sends."""
        request = b"\x80\x35\0\1\x08\0\6\4\0\3" + (self.mac + bytes(4)) * 2
        with self.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.sendto(b"\xff" * 6 + self.mac + request + bytes(18), ("eth0", 0))


class Senders(traffic.Worker):
    """All these guests keep sending to the client. `turns` says whose packets came, in order."""

    def __init__(self, fabric, *guests):
        self._heard = []
        self._receiver = fabric.client.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._receiver.setblocking(False)
        self._receiver.bind((CLIENT_V4, _PORT))
        self._senders = {g.name: g.socket(socket.AF_INET, socket.SOCK_DGRAM) for g in guests}
        super().__init__(self._send)
        for each in (self._receiver, *self._senders.values()):
            self._resources.enter_context(each)

    def turns(self):
        return [name for name, _ in itertools.groupby(self._heard)]

    def _send(self):
        for name, sender in self._senders.items():
            with suppress(OSError):
                sender.sendto(name.encode(), socket.MSG_DONTWAIT, (CLIENT_V4, _PORT))
        time.sleep(0.002)
        with suppress(BlockingIOError):
            while True:
                self._heard.append(self._receiver.recv(64).decode())


def live_guards(*nodes):
    """The nodes that have a guard whose NIC is up, by the kernel's word."""
    found = []
    for node in nodes:
        for path in node.guards():
            with Namespace(os.open(path, os.O_RDONLY)) as guard:
                nic = links.at(guard, int(path.name, 16))
            found += [node.name] if nic and nic.up else []
    return found
