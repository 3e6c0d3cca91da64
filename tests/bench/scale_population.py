"""A large cluster without its machines: copies of what one real daemon and one real pod stored.

The copies go straight into the benchmark's own etcd, since the API would take minutes.
"""

import base64
import itertools
import json
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import httpx

from podnic.lab.cluster.control_plane import ControlPlane
from podnic.lab.fabric import Fabric
from podnic.lab.node import LabNode, pod_args
from podnic.model.addressing import macs
from podnic.model.objects.allocation import allocation_name, chunk_name
from tests.bench.api_calls import SCHEDULING_SECONDS
from tests.support import kube
from tests.support.cluster.tenants import podnic_object
from tests.support.tools import REPOSITORY, TOOLS
from tests.support.waiting import eventually

PODS_PER_NODE = 50
METERED = (sys.executable, "-m", "tests.bench.scale_meter")
_FIRST_COPY = ip_address("10.64.0.1")
_PER_TRANSACTION = 120
_KEYS = {
    "Node": "minions",
    "Pod": "pods/default",
    "NICNode": "podnic.io/nicnodes",
    "NICClaim": "podnic.io/nicclaims/default",
    "Allocation": "podnic.io/allocations",
}


@contextmanager
def empty_cluster():
    with (
        tempfile.TemporaryDirectory(prefix="podnic-") as directory,
        ControlPlane(TOOLS, Path(directory)) as plane,
    ):
        kube.install_crds(plane)
        yield plane


class Population(ExitStack):
    def __init__(self):
        super().__init__()
        with ExitStack() as building:
            self.plane = building.enter_context(empty_cluster())
            self.api = self.plane.api
            self.fabric = building.enter_context(Fabric())
            self.api.create(podnic_object("VxNet", "lan", macvlan={"parent": "eth0"}))
            pool = {"subnet": "10.64.0.0/14", "gateway": "10.67.255.254", "default": True}
            self.api.create(podnic_object("IPPool", "blue", vxnet="lan", **pool))
            self._make_originals()
            self.push(building.pop_all())
        self.pods, self.nodes = 0, []

    def identity(self, user):
        """The environment of a process whose requests and watch bytes are counted as `user`'s."""
        return {
            "KUBECONFIG": self.plane.user_kubeconfig(user, "system:masters"),
            "PYTHONPATH": str(REPOSITORY),
            "WATCH_METER": str(self.plane.directory / f"{user}.bytes"),
        }

    def watch_bytes(self, user):
        return sum(map(int, (self.plane.directory / f"{user}.bytes").read_text().split()))

    def start_node(self, name, *flags):
        self.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        host = self.fabric.add_node(name)
        self.plane.serve_in(host.entered)
        env = self.identity(name)
        node = LabNode(
            host, self.fabric.directory, "kubernetes", env=env, args=flags, command=METERED
        )
        node.start()
        eventually(lambda: node.status().ok)
        return node

    def start_pod(self, node, name):
        """As kubelet would: the Pod is bound, ADD runs, and the status gets the address."""
        sandbox = self.fabric.add_sandbox(name)
        document = kube.pod_document(name, node=node.name, labels={"app": "web"})
        sandbox.uid = self.api.create(document)["metadata"]["uid"]
        time.sleep(SCHEDULING_SECONDS)
        [address] = node.add(sandbox, args=pod_args(sandbox)).checked().addresses
        status = {"phase": "Running", "podIPs": [{"ip": address}]}
        self.api.patch("Pod", f"{name}/status", {"status": status})
        return sandbox

    def end_pod(self, node, sandbox):
        node.delete(sandbox, args=pod_args(sandbox)).checked()
        self.api.delete("Pod", sandbox.name, gracePeriodSeconds=0)
        sandbox.close()

    def grow_to(self, pods):
        copies = itertools.chain.from_iterable(map(self._copies, range(self.pods, pods)))
        with httpx.Client(base_url=self.plane.etcd.url, trust_env=False, timeout=60) as etcd:
            while batch := list(itertools.islice(copies, _PER_TRANSACTION)):
                etcd.post("/v3/kv/txn", json={"success": batch}).raise_for_status()
        self.pods = pods
        last = {"Allocation": self._allocation_of(pods - 1), "Pod": f"pod-{pods - 1}"}
        for kind, name in last.items():
            cached = {"resourceVersion": "0", "fieldSelector": f"metadata.name={name}"}
            ask = partial(self.api.http.get, self.api.path(kind), params=cached)
            eventually(lambda ask=ask: ask().json().get("items"), timeout=900, interval=1)

    def _make_originals(self):
        node = self.start_node("origin", "--network-policy=enforce")
        self.start_pod(node, "firstborn")
        node.stop()
        self._originals = {kind: self.api.items(kind)[0] for kind in _KEYS}

    def _allocation_of(self, number):
        return allocation_name("lan", _FIRST_COPY + number)

    def _copies(self, number):
        originals, address = self._originals, _FIRST_COPY + number
        first = ip_address(originals["Allocation"]["spec"]["address"])
        node, is_new_node = f"node-{number // PODS_PER_NODE}", number % PODS_PER_NODE == 0
        self.nodes += [node] * is_new_node
        changes = {
            **{each["metadata"]["uid"]: str(uuid.uuid4()) for each in originals.values()},
            originals["Allocation"]["metadata"]["name"]: self._allocation_of(number),
            "firstborn": f"pod-{number}",
            '"origin"': f'"{node}"',
            originals["NICClaim"]["status"]["mac"]: macs.derive("lan", [address]),
            str(first): str(address),
            f'"{chunk_name(int(first))}"': f'"{chunk_name(int(address))}"',
        }
        for kind, original in originals.items():
            if is_new_node or not kind.endswith("Node"):
                yield _put(kind, original, changes)


def _put(kind, original, changes):
    text = json.dumps(original)
    for old, new in changes.items():
        text = text.replace(old, new)
    copy = {**json.loads(text), "kind": kind}
    copy.setdefault("apiVersion", "v1")
    del copy["metadata"]["resourceVersion"]
    entry = {
        "key": f"/registry/{_KEYS[kind]}/{copy['metadata']['name']}",
        "value": json.dumps(copy),
    }
    return {"requestPut": {k: base64.b64encode(v.encode()).decode() for k, v in entry.items()}}
