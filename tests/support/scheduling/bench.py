"""Kubernetes objects as plain documents, and an extender that is fed them by hand."""

import ipaddress
import json

from podnic.model.base import now
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import Holder
from podnic.model.objects.nic_node import NICNode
from podnic.scheduler.extender.verbs import Extender
from podnic.scheduler.extender.wire import SIGNATURE
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.network.view import View
from podnic.store.protocol import Changed, Removed, Snapshot
from tests.support.objects import span

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

addresses = span


def node_document(name, zone=None, cpu="4", pods=110, labels=None, **spec):
    labels = {HOST: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    room = {"cpu": cpu, "memory": "16Gi", "pods": str(pods)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
        "status": {"capacity": room, "allocatable": room},
    }


def pod_document(name, node="", wishes=None, labels=None, cpu=None, owner=None, **spec):
    """`wishes` are podnic's annotations without their prefix; `owner` is (kind, name[, UID])."""
    metadata = {
        "name": name,
        "namespace": spec.pop("namespace", "default"),
        "labels": labels or {},
        "annotations": {f"podnic.io/{key}": text for key, text in (wishes or {}).items()},
    }
    if owner:
        reference = {"apiVersion": "apps/v1", "uid": "owner"}
        reference |= zip(("kind", "name", "uid"), owner, strict=False)
        metadata["ownerReferences"] = [{**reference, "controller": True}]
        metadata["generateName"] = f"{owner[1]}-"
    spec = {"nodeName": node, "containers": [container(cpu)], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def container(cpu=None, name="main", **fields):
    requests = {"cpu": cpu} if cpu else {}
    return {"name": name, "image": "none", "resources": {"requests": requests}, **fields}


def term(key, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def apart(key, **labels):
    return {"podAntiAffinity": {REQUIRED: [term(key, **labels)]}}


def together(key, **labels):
    return {"podAffinity": {REQUIRED: [term(key, **labels)]}}


def spread(key, max_skew=1, **labels):
    return {**term(key, **labels), "maxSkew": max_skew, "whenUnsatisfiable": "DoNotSchedule"}


def on_node(name):
    """The affinity that a DaemonSet gives its pod."""
    field = {"key": "metadata.name", "operator": "In", "values": [name]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [field]}]}}}


def selecting(key, *values):
    expression = {"key": key, "operator": "In", "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def as_node(*arguments, **options):
    return Node.model_validate(node_document(*arguments, **options))


def as_pod(name, *arguments, **options):
    pod = Pod.model_validate(pod_document(name, *arguments, **options))
    return pod.with_metadata(uid=f"uid-{name}", creation_timestamp=now().replace(microsecond=0))


def daemon(name, **free):
    """A NICNode that reaches these VxNets, each with that many free NICs or None."""
    limits = {vxnet: {"freeNICs": n, "usedNICs": 0} for vxnet, n in free.items() if n is not None}
    reach = [{"name": vxnet, **limits.get(vxnet, {})} for vxnet in free]
    return NICNode.model_validate({"metadata": {"name": name}, "status": {"vxnets": reach}})


def holder_for(pod, network="podnic"):
    return Holder(node=pod.node, pod=pod.name, podUID=pod.uid, interface="eth0", network=network)


class Bench:
    """An extender whose watches deliver what `put` and `remove` are given, at once."""

    def __init__(self, *items):
        self._watches = {}
        self.view = View.watching(self)
        self.judge = Judge(self.view)
        self.extender = Extender(self.view)
        self.put(*items)

    def watch(self, kind, on_change, selector):
        self._watches[kind] = on_change
        on_change(Snapshot([]))

    def put(self, *items):
        for item in items:
            self._watches[type(item)](Changed(item))

    def remove(self, *items):
        for item in items:
            self._watches[type(item)](Removed(item))

    def run(self, pod, host, claim=None, vxnet="lan", pool="blue"):
        """Show a bound pod as running with the address 192.0.2.`host`. Returns its claim."""
        claim = claim or self.judge.demands.on(pod, pod.node, self.view.topology)[0][0].claim
        claim = claim.with_metadata(uid=f"uid-{claim.name}")
        address = ipaddress.ip_address(f"192.0.2.{host}")
        claim = holds.take(holds.bind(claim, vxnet, {f"{address}/24": pool}, ""), holder_for(pod))
        status = pod.status.model_validate({"phase": "Running", "podIPs": [{"ip": str(address)}]})
        self.put(claim, Allocation.of(vxnet, address, pool, claim.reference))
        self.put(pod.replace(status=status))
        return claim

    def request(self, pod, nodes=None):
        names = nodes or sorted(node.name for node in self.view.nodes.items())
        return json.dumps({"Pod": pod.to_wire(), "Nodes": None, "NodeNames": names}).encode()

    def filter(self, pod, nodes=None):
        """The nodes that pass, and the others' reasons."""
        reply = json.loads(self.extender.filter(self.request(pod, nodes)))
        reasons = {node: why.removesuffix(SIGNATURE) for node, why in reply["FailedNodes"].items()}
        return reply["NodeNames"], reasons

    def passes(self, pod):
        return self.filter(pod)[0]

    def scores(self, pod):
        reply = json.loads(self.extender.prioritize(self.request(pod)))
        return {each["Host"]: each["Score"] for each in reply}
