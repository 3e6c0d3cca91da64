"""A cluster that runs podnic and is watched for duplicates, shared by many tests at once."""

import itertools
import json
from typing import NamedTuple

from podnic.lab.cluster.deployment import Deployment
from podnic.lab.cluster.programs import run
from tests.support.cluster.observers import KernelObserver
from tests.support.cluster.tenants import (
    ROLES,
    Tenant,
    lab_pool,
    node_of,
    podnic_object,
    soon,
    workload,
)

VXNETS = {"macvlan": {"parent": "eth0"}, "device": {"match": {"name": "nic*"}}}
"""Each VxNet is named after its provider."""
PROVIDERS = list(VXNETS)


class Identity(NamedTuple):
    addresses: tuple
    mac: str


class Pool(NamedTuple):
    name: str
    block: int

    def address(self, number):
        return f"10.77.{self.block}.{number}"

    def __contains__(self, address):
        return address.startswith(self.address(""))


class Lab:
    """podnic is installed; `podnic.start()` starts it."""

    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.podnic = Deployment(cluster, ROLES)
        self.observer = KernelObserver(cluster.nodes.values())
        self._blocks = itertools.count(1)
        for provider, spec in VXNETS.items():
            self.api.apply(podnic_object("VxNet", provider, **{provider: spec}))

    def __enter__(self):
        self.observer.__enter__()
        return self

    def __exit__(self, *_):
        self.observer.__exit__()
        assert not self.observer.duplicates, "\n".join(self.observer.evidence)

    def pool(self, provider="macvlan", **spec):
        """A new pool, with addresses that no other has."""
        pool = Pool(f"pool-{(block := next(self._blocks))}", block)
        self.api.apply(lab_pool(pool.name, block, provider, **spec))
        return pool

    def tenant(self, provider="macvlan", **spec):
        """A new namespace, whose `pool` is a default for it alone."""
        tenant = Tenant(self.cluster)
        tenant.pool = self.pool(provider, default=True, namespaces=[tenant.name], **spec)
        return tenant

    def identity(self, pod, interface="eth0"):
        """What the kernel says that the pod has."""
        return identity_in(self.cluster.sandbox(pod), interface)

    def allocated(self, pool):
        allocations = self.api.items("Allocation", labels=f"podnic.io/pool={pool.name}")
        return {allocation["spec"]["address"] for allocation in allocations}

    def assert_handed_over(self, address, holders):
        """So many sandboxes were seen with the address, and never two at once."""
        self.observer.check()
        soon(lambda: len(self.observer.holders[address]) >= holders)
        assert [each for each in set(self.observer.duplicates) if address in each] == []


def identity_in(sandbox, interface="eth0"):
    (link,) = ip_json(sandbox, "address", "show", interface)
    addresses = [each["local"] for each in link["addr_info"] if each["scope"] == "global"]
    return Identity(tuple(addresses), link["address"])


def ip_json(network, *words):
    return json.loads(run([*network.in_network, "ip", "-json", *words]).stdout)


def stateful_set(name="db", wishes=None, replicas=1, node="n1", **options):
    """Its pods stay until they are deleted, and then start where `send_to` last said."""
    spec = {"replicas": replicas, "updateStrategy": {"type": "OnDelete"}}
    return workload("StatefulSet", name, wishes, spec, node=node, **options)


def send_to(tenant, name, node):
    """Make the StatefulSet's next pods start on this node, or with None on any."""
    selector = {"nodeSelector": {"kubernetes.io/hostname": node} if node else None}
    changed = tenant.patch("StatefulSet", name, {"spec": {"template": {"spec": selector}}})
    generation = changed["metadata"]["generation"]
    soon(lambda: tenant.get("StatefulSet", name)["status"]["observedGeneration"] >= generation)


def other_node(pod):
    return "n2" if node_of(pod) == "n1" else "n1"
