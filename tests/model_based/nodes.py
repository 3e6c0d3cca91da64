"""A daemon's real ADD, DEL and reconciliation, from the CNI arguments to the journal.

podnic is called as another plugin's IPAM, which leaves little of the kernel to stand in for: which
sandboxes live, and their addresses. The wire probe never hears an answer, so it hides no mistake.
"""

from contextlib import AbstractContextManager
from types import SimpleNamespace

from podnic.ipam.allocator import Allocator
from podnic.model.sandbox import SandboxID
from podnic.model.values import host_of
from podnic.net import announcements
from podnic.node import bring_up, kernel_state, teardown
from podnic.node.attachment import AttachmentKey
from podnic.node.cni.call import Call
from podnic.node.context import Context
from podnic.node.journal import Journal
from podnic.node.reconciler import Reconciler
from podnic.node.surroundings import Surroundings
from podnic.node.turns import Turns
from podnic.node.verbs import Verbs
from podnic.node.waiting import WaitingRoom
from podnic.runtime.deadline import Deadline
from podnic.store.events import Recorder
from tests.model_based.interleaving import InterleavedStore

PODS = {
    "db": "PODNIC_CLAIM=db",
    "cache": "PODNIC_RETAIN=30m;PODNIC_POOL=blue,six",
    "web": "PODNIC_POOL=overlapping",
    "fixed": "IP=192.0.2.1",
}
IPAM = {"type": "podnic", "pools": ["blue"]}
CONFIG = {"cniVersion": "1.1.0", "name": "net", "type": "macvlan", "ipam": IPAM}


def remove_kernel(patch):
    def withdraw(sandbox, addresses):
        sandbox.addresses -= set(addresses)

    def listed(sandbox):
        return [SimpleNamespace(ip=host_of(address)) for address in sandbox.addresses]

    patch.setattr(teardown, "interfaces", SimpleNamespace(withdraw=withdraw))
    patch.setattr(kernel_state, "addresses", SimpleNamespace(listed=listed))
    patch.setattr(bring_up, "probe", lambda *_, **__: None)
    patch.setattr(announcements, "announce_once_assigned", lambda *_: None)


class Impatient(Deadline):
    """A call that would wait gives up instead, after it has said what it waits for."""

    remaining = 0.0

    @property
    def over(self):
        return bool(self.cancelled)

    def sleep(self, at_most):
        return False


class Sandbox(AbstractContextManager):
    def __init__(self, pod, number, daemon):
        self.pod, self.daemon = pod, daemon
        self.container_id = f"{pod}-{number}"
        self.id = SandboxID(path=f"/{self.container_id}", cookie=number, nsid=number, boot_id="")
        self.addresses = set()

    def __exit__(self, *_):
        return None

    def link_named(self, name):
        return SimpleNamespace(index=2)

    def call(self, verb):
        args = f"K8S_POD_NAME={self.pod};K8S_POD_UID={self.pod};{PODS[self.pod]}"
        return Call(verb, self.container_id, self.id.path, "eth0", args, CONFIG)


class Host:
    def __init__(self):
        self.sandboxes = {}

    def open_sandbox(self, path):
        return self.sandboxes[path]

    def find_sandbox(self, id):
        return self.sandboxes.get(id.path)

    def is_alive(self, id):
        return id.path in self.sandboxes

    def end_all_sandboxes(self):
        while self.sandboxes:
            self.sandboxes.popitem()[1].addresses = set()


class Daemon:
    def __init__(self, name, backend, directory):
        self.name = name
        self.host = Host()
        self.served = set()
        """The UIDs of the claims whose addresses a pod has had."""
        self._backend = backend
        self._journal = Journal(directory / f"{name}.journal")
        self.restart()

    def restart(self):
        store = self._store = InterleavedStore(self._backend, has_cluster=False)
        context = Context(
            node=self.name,
            store=store,
            events=Recorder(store, "model"),
            surroundings=Surroundings(store, self.name, ()),
            allocator=Allocator(store, self.name),
            cloud_addresses=None,
            heartbeat=None,
            host=self.host,
            service_path=None,
            providers={},
            journal=self._journal,
            turns=Turns(),
            waiting=WaitingRoom(),
            reconcile_soon=lambda: None,
            nics_changed=lambda: None,
        )
        self._reconciler = Reconciler(context, on_pass=lambda: None)
        self._verbs = Verbs(context, self._reconciler)

    @property
    def has_recovered(self):
        return self._reconciler.await_recovery(0)

    def add(self, sandbox):
        self.host.sandboxes[sandbox.id.path] = sandbox
        result = self._verbs.add(sandbox.call("ADD"), Impatient(0))
        sandbox.addresses = {each["address"] for each in result["ips"]}
        self.served.add(self.record_of(sandbox).claim.uid)

    def delete(self, sandbox):
        self._verbs.delete(sandbox.call("DEL"), Impatient(0))
        sandbox.addresses = set()  # The other plugin removes its link.

    def reconcile(self, lag=0):
        self._store.update_watches(lag)
        self._reconciler.run()

    def record_of(self, sandbox):
        return self._journal.get(AttachmentKey(sandbox.container_id, "eth0"))

    def lose_journal(self):
        for record in self._journal.records():
            self._journal.forget(record.key)

    def close(self):
        self._journal.close()
