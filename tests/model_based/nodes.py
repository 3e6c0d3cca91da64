"""A daemon's real ADD, DEL, reconciliation, leases and early claims, down to its journal.

Most pods call podnic as another plugin's IPAM. It makes the link of the others.
"""

import threading

from podnic.ipam.claiming import early_claims
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.requester import Requester, bare_namespace, bare_node
from podnic.model.attachment import AttachmentKey
from podnic.model.objects.reservation import IPReservation
from podnic.node.attach.journal import Journal
from podnic.node.attach.key_locks import KeyLocks
from podnic.node.cache import Cache
from podnic.node.cni.call import Call
from podnic.runtime.deadline import Deadline
from tests.model_based.interleaving import NETWORKS, ImpatientLock, InterleavedStore
from tests.model_based.kernel import Guards, Host, Provider, Sandbox
from tests.support import objects
from tests.support.node.parts import DaemonParts

PODS = {
    "db": "PODNIC_CLAIM=db",
    "cache": "PODNIC_RETAIN=30m;PODNIC_POOL=blue,six",
    "web": "PODNIC_POOL=overlapping",
    "fixed": "IP=192.0.2.1",
    "job": "",
    "twin": "PODNIC_POOL=twin",
    "vip": "PODNIC_CLAIM=vip;PODNIC_POOL=leased",
    "worker": "PODNIC_POOL=leased",
    "billing": "PODNIC_POOL=slow",
    "shop": "PODNIC_POOL=slow",
    "pinned": "IP=192.0.2.4",
    "allowed": "IP=192.0.2.6",
    "heir": "PODNIC_EXISTING_CLAIM=heir",
    "vm": "PODNIC_CLAIM=vm;PODNIC_PLUG=veth;PODNIC_STANDBY=true",
    "leased-vm": "PODNIC_CLAIM=leased-vm;PODNIC_POOL=leased;PODNIC_PLUG=veth;PODNIC_STANDBY=true",
}
MACHINES = ("vm", "leased-vm")
WITH_OWN_LINK = ("vip", "worker", *MACHINES)
OWN_LINK = {"cniVersion": "1.1.0", "name": "net", "type": "podnic", "pools": ["blue"]}
IPAM = {"type": "podnic", "pools": ["blue"]}
IPAM_ONLY = {"cniVersion": "1.1.0", "name": "net", "type": "macvlan", "ipam": IPAM}


def guess_eagerly(patch):
    """Claims are made early in a pool of any size, and an ADD does not wait for one."""
    patch.setattr(early_claims, "MIN_FREE_ADDRESSES", 0)
    patch.setattr(early_claims, "_FINISH_SECONDS", 0)


def call(verb, sandbox):
    pod = sandbox.pod
    uid = sandbox.container_id if pod in MACHINES else pod
    args = f"K8S_POD_NAME={pod};K8S_POD_UID={uid};{PODS[pod]}".rstrip(";")
    config = OWN_LINK if pod in WITH_OWN_LINK else IPAM_ONLY
    return Call(verb, sandbox.container_id, sandbox.id.path, "eth0", args, config)


class Impatient(Deadline):
    """A call that would wait gives up instead, after it has said what it waits for."""

    remaining = 0.0

    @property
    def over(self):
        return bool(self.cancelled)

    def sleep(self, at_most):
        return False


class LaggingCache(Cache):
    """Pools and VxNets come from watches that lag, as in a cluster."""

    def __init__(self, store, node, backend):
        super().__init__(store, node, ())
        self._backend = backend

    def catalog(self, *, fresh=False, to_refuse=False):
        lag = 0 if fresh else threading.current_thread().actor.lag
        networks = (self._backend.as_of(kind, lag) for kind in NETWORKS)
        return Catalog(*networks, reservations=self._backend.store.list(IPReservation))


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
        self._journal.locks = KeyLocks()
        store = self._store = InterleavedStore(self._backend, has_cluster=False)
        cache = LaggingCache(store, self.name, self._backend)
        kernel = self.host, {"macvlan": Provider()}, Guards(self.host)
        parts = self._parts = DaemonParts(cache, self._journal, *kernel)
        parts.heartbeat._lock = ImpatientLock()
        self._reconciler, self._verbs, self.renew = parts.reconciler, parts.verbs, parts.leases.run

    @property
    def has_recovered(self):
        return self._reconciler.await_recovery(0)

    def new_sandbox(self, pod, wire):
        sandbox = Sandbox(pod, wire, self, has_link=pod not in WITH_OWN_LINK)
        self.host.sandboxes[sandbox.id.path] = sandbox
        return sandbox

    def add(self, sandbox):
        result = self._verbs.add(call("ADD", sandbox), Impatient(0))
        if sandbox.pod not in WITH_OWN_LINK:
            sandbox.assigned = {each["address"] for each in result["ips"]}
        sandbox.served = {each["address"] for each in result["ips"]}
        self.served.add(self.record_of(sandbox).claim.uid)

    def delete(self, sandbox):
        self._verbs.delete(call("DEL", sandbox), Impatient(0))
        sandbox.silence()  # The other plugin removes its link, or the runtime the sandbox.

    def expect(self, name):
        """The pod is bound to this node. Its CNI arguments are unknown, so a guess may be wrong."""
        pod, predictor = objects.pod(name, node=self.name, uid=name), self._parts.predictor
        predictor.tidy(present=(), coming=PODS)
        requester = Requester(pod, bare_namespace(pod.namespace), bare_node(self.name))
        predictor.expect(requester, self._parts.cache.catalog())

    def give_up_guesses(self):
        self._parts.predictor.tidy(present=(), coming=())

    def reconcile(self, lag=0):
        self._store.update_watches(lag)
        self._reconciler.run()

    def migrate(self, lag=0):
        self._store.update_watches(lag)
        self._parts.migrations.run()

    def record_of(self, sandbox):
        return self._journal.get(AttachmentKey(sandbox.container_id, "eth0"))

    def lose_journal(self):
        for record in self._journal.records():
            self._journal.forget(record.key)

    def close(self):
        self._journal.close()
