"""The load of a chaos run: StatefulSet pods that keep changing node, and pods that come and go."""

import collections
import contextlib
import itertools

import httpx

from podnic.lab.cluster import wiring
from podnic.lab.cluster.api import ApiError
from podnic.lab.cluster.programs import LabError
from podnic.model.lifecycle.failover import TAINT
from tests.support.cluster.lab import identity_in
from tests.support.cluster.tenants import (
    Tenant,
    address_of,
    is_ready,
    node_of,
    pod,
    podnic_object,
    uid_of,
    workload,
)
from tests.support.policy.cases import policy

UNSCHEDULED = {"schedulerName": "chaos"}
"""The run places pods itself, so that every restart is a move."""
SLEEP = {"command": ["sleep", "86400"]}
"""Ignores SIGTERM: after a forced delete it still runs when its successor's ADD comes."""
LISTED = "listed"
"""The StatefulSet whose pod names its address, and so gets it back if its claim is deleted."""
RESIDENT = "resident"
"""The StatefulSet whose pods only failover moves, or that go to fill a node with none."""


class Workloads:
    def __init__(self, lab, random, replicas, lease_seconds, listed=False, routed=False):
        self._lab, self._random = lab, random
        self.tenant = Tenant(lab.cluster)
        size = {"size": 2 * replicas}
        self.pools = {
            "macvlan": lab.pool(**size),
            "device": lab.pool("device", **size),
            "leased": lab.pool(leaseSeconds=lease_seconds, **size),
            RESIDENT: lab.pool(leaseSeconds=lease_seconds, failover=True, **size),
            "churn": lab.pool(size=replicas + 1),  # so small that addresses are reused at once
        }
        if routed:
            lab.api.apply(podnic_object("VxNet", "routed", routed={}))
            self.pools["routed"] = lab.pool(
                "routed", gateway=None, leaseSeconds=lease_seconds, **size
            )
        if listed:
            self.pools[LISTED] = lab.pool(**size)
        self.addresses = [
            pool.address(n) for pool in self.pools.values() for n in range(1, 2 * replicas + 1)
        ]
        self.retained_pods = (4 + routed) * replicas + listed
        self.identities = {}
        """What each StatefulSet pod had first."""
        self.changed = []
        self.moves = collections.Counter()
        self.churned = 0
        self._residents, self._tainted = {}, set()
        """The node of each resident that runs, by its address."""
        peers = [{"podSelector": {}}, {"ipBlock": {"cidr": f"{wiring.CLIENT}/32"}}]
        self.tenant.apply(policy("own", self.tenant.name, ingress=[{"from": peers}]))
        self._replicas, self._names = replicas, itertools.count()
        self._last_node, self._last_ending, self._seen = {}, {}, set()
        for name in (name for name in self.pools if name != "churn"):
            wishes, spec = {"pool": self.pools[name].name}, {"replicas": replicas}
            if name == LISTED:
                wishes["ip"], spec["replicas"] = self.pools[name].address(1), 1
            options = {"container": SLEEP, "terminationGracePeriodSeconds": 1, **UNSCHEDULED}
            self.tenant.apply(workload("StatefulSet", name, wishes, spec, **options))

    def stir(self):
        """Take every pod one step further. Whatever a fault interrupts is done the next time."""
        with contextlib.suppress(httpx.TransportError, ApiError):
            pods = self.tenant.items("Pod")
            nodes = self._lab.api.items("Node")
            self._tainted = {n["metadata"]["name"] for n in nodes if TAINT in str(n["spec"])}
            self._residents = {
                address_of(p): node_of(p) for p in pods if _is_resident(p) and is_ready(p)
            }
            for each in pods:
                self._advance(each)
            for _ in range(self._replicas - sum(not _is_retained(each) for each in pods)):
                wishes, name = {"pool": self.pools["churn"].name}, f"churn-{next(self._names)}"
                options = {"container": SLEEP, "terminationGracePeriodSeconds": 1, **UNSCHEDULED}
                self.tenant.apply(pod(name, wishes, **options))

    def residents_of(self, node):
        return [address for address, where in self._residents.items() if where == node]

    def settled(self):
        """Stop moving. Return the StatefulSets' pods once all of them run, and no other."""
        pods = self.tenant.items("Pod")
        for each in pods:
            if not _is_retained(each):
                self._delete(each, "deleted")
            elif "nodeName" not in each["spec"]:
                self._place(each)
        waiting = [
            p["metadata"]["name"] for p in pods if not (_is_retained(p) and self._arrived(p))
        ]
        assert not waiting, f"{waiting} did not settle: {self.tenant.events(waiting[0])}"
        return len(pods) == self.retained_pods and pods

    def _advance(self, each):
        if "nodeName" not in each["spec"]:
            self._place(each)
        elif self._arrived(each):
            if not _is_resident(each) or self._is_one_too_many(each):
                self._delete(each, self._random.choice(["deleted", "force-deleted"]))
        elif not _is_retained(each) and self._random.random() < 0.02:
            self._delete(each, "force-deleted")  # perhaps in the middle of its ADD

    def _is_one_too_many(self, each):
        """Spreads the residents out again, and slowly, once a node is back."""
        nodes = self._lab.cluster.nodes.keys() - self._tainted
        counts = [len(self.residents_of(node)) for node in nodes]
        is_settled = len(self._residents) == self._replicas and self._random.random() < 0.05
        return is_settled and len(self.residents_of(node_of(each))) > min(counts, default=0) + 1

    def _place(self, each):
        name = each["metadata"]["name"]
        others = [node for node in self._lab.cluster.nodes if node != self._last_node.get(name)]
        others = [node for node in others if node not in self._tainted] or others
        target = {"kind": "Node", "name": self._random.choice(others)}
        binding = {"metadata": {"name": name, "uid": uid_of(each)}, "target": target}
        with contextlib.suppress(ApiError):  # it has just gone
            self._lab.api.post("Pod", f"{name}/binding", binding, self.tenant.name)

    def _delete(self, each, how):
        options = {"gracePeriodSeconds": 0} if how == "force-deleted" else {}
        name = each["metadata"]["name"]
        self._last_ending[name] = how
        with contextlib.suppress(ApiError):
            self.tenant.delete("Pod", name, preconditions={"uid": uid_of(each)}, **options)

    def _arrived(self, each):
        """Whether the pod runs. The first time, compare what the kernel says that it has."""
        if not is_ready(each) or uid_of(each) in self._seen:
            return is_ready(each)
        if not _is_retained(each):
            self.churned += 1
        elif not self._compare(each):
            return False
        self._seen.add(uid_of(each))
        return True

    def _compare(self, each):
        name, node = each["metadata"]["name"], node_of(each)
        try:
            sandbox = self._lab.cluster.nodes[node].sandbox_of(uid_of(each))
            identity = sandbox and identity_in(sandbox)
        except (LabError, OSError):  # the sandbox is being replaced, or its node is off
            return False
        if not identity or not identity.addresses:  # its lease has lapsed
            return False
        first = self.identities.setdefault(name, identity)
        if identity != first or address_of(each) not in first.addresses:
            self.changed.append(f"{name} had {first}, and now {identity} on {node}")
        if self._last_node.get(name, node) != node:
            how = self._last_ending.pop(name, "failed over" if _is_resident(each) else "deleted")
            self.moves[f"{each['metadata']['labels']['app']}, {how}"] += 1
        self._last_node[name] = node
        return True


def _is_retained(each):
    return "ownerReferences" in each["metadata"]


def _is_resident(each):
    return each["metadata"]["labels"]["app"] == RESIDENT
