"""What little of the kernel the search needs: a clock, sandboxes, and what each can send from."""

import math
import threading
from contextlib import AbstractContextManager
from types import SimpleNamespace

from podnic.controller import hearing
from podnic.controller.reconcilers import terms
from podnic.features import guest, lease, side_routing
from podnic.ipam.claiming import early_claims
from podnic.model.sandbox import NIC, SandboxID
from podnic.model.values import host_of
from podnic.net import announcements, interfaces
from podnic.net.netlink import addresses
from podnic.net.probe import Answer
from podnic.node.recovery import rebuilding
from podnic.node.status import heartbeat, lease_keeper
from podnic.providers import delegated, protocol

LINK = SimpleNamespace(index=2, mac="02:00:00:00:00:01", mtu=1500, up=True, lower=0)
clock = SimpleNamespace(now=1000)
"""Seconds. Every machine has the same, and only a move advances it."""


def replace_kernel(patch):
    def now():
        return clock.now

    def listed(sandbox, index=0):
        return [SimpleNamespace(ip=host_of(address)) for address in sandbox.addresses]

    for module in (terms, hearing, early_claims, lease_keeper):
        patch.setattr(module, "time", SimpleNamespace(monotonic=now, time=now))
    for module in (heartbeat, lease, lease_keeper):
        patch.setattr(module, "uptime", now)
    patch.setattr(addresses, "listed", listed)
    patch.setattr(announcements, "announce_once_assigned", lambda *_: None)
    patch.setattr(rebuilding, "announce", lambda *_: None)
    for module in (protocol, delegated):
        patch.setattr(module, "probe", Sandbox.probe)
    patch.setattr(interfaces, "configure", Sandbox.configure)
    patch.setattr(interfaces, "silence", Sandbox.silence)
    patch.setattr(interfaces, "withdraw", Sandbox.withdraw)
    patch.setattr(lease, "guard", Sandbox.guard)
    patch.setattr(lease, "extend", Sandbox.extend)
    patch.setattr(lease, "unguard", lambda *_: None)
    patch.setattr(interfaces, "require", lambda *_: LINK)
    patch.setattr(side_routing, "found_host_cidrs", lambda *_: ())
    patch.setattr(interfaces, "lower", lambda *_: None)
    patch.setattr(guest, "has_announced", lambda guard: guard.has_guest)
    patch.setattr(guest, "Listener", lambda *_: SimpleNamespace(close=lambda: None))


class Sandbox(AbstractContextManager):
    def __init__(self, pod, wire, daemon, has_link):
        """`wire` is the list of all sandboxes, which this one joins."""
        self.pod, self.daemon, self._wire = pod, daemon, wire
        number = len(wire)
        wire.append(self)
        self.container_id = f"{pod}-{number}"
        self.id = SandboxID(path=f"/{self.container_id}", cookie=number, nsid=number, boot_id="")
        self.assigned = set()
        self.has_guest = False
        self.was_forced = False
        """The operator has called it dead, though it lives."""
        self._link = LINK if has_link else None
        self._expiry = math.inf

    def __exit__(self, *_):
        return None

    @property
    def addresses(self):
        """Those that it can send from."""
        return self.assigned if clock.now < self._expiry else set()

    def link_named(self, name):
        return self._link

    def link_at(self, index):
        return self._link

    def probe(self, index, asked, keep_mac):
        answering = {host_of(address) for each in self._wire for address in each.addresses}
        taken = answering.intersection(map(host_of, asked))
        return Answer(str(taken.pop()), LINK.mac) if taken else None

    def configure(self, index, config, lifetime=None):
        self._link, self.assigned = LINK, set(config.addresses)
        return LINK

    def silence(self, index=0, **_):
        self._link, self.assigned = None, set()

    def withdraw(self, unwanted):
        self.assigned -= set(unwanted)

    def guard(self, index, expiry):
        self._expiry = expiry

    def extend(self, index, config, expiry, seen, is_unbroken):
        self._expiry = expiry


class Host:
    def __init__(self):
        self.sandboxes = {}

    def new_index(self):
        """ADD asks for it in the sandbox that it has just opened."""
        return threading.current_thread().sandbox.id.cookie

    def open_sandbox(self, path):
        threading.current_thread().sandbox = self.sandboxes[path]
        return self.sandboxes[path]

    def find_sandbox(self, id):
        return self.sandboxes.get(id.path)

    def is_alive(self, id):
        return id.path in self.sandboxes

    def end_all_sandboxes(self):
        while self.sandboxes:
            self.sandboxes.popitem()[1].silence()


class Guards:
    """A sandbox stands for its own guard, since only what can send counts."""

    def __init__(self, host):
        self._host = host

    def open(self, index):
        return next((e for e in self._host.sandboxes.values() if e.id.cookie == index), None)

    create = exists = open

    def discard(self, index):
        pass

    def indexes(self):
        return {each.id.cookie for each in self._host.sandboxes.values()}


class Provider(protocol.Provider):
    """The link appears with its addresses, so there is nothing to do."""

    def reserve(self, vxnet, claim, index, device_id=""):
        return NIC(provider="macvlan", index=index)

    def plug(self, *_):
        pass

    survey = unplug = plug
