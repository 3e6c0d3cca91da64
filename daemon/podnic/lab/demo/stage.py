"""What the demo plays on: the lab's fabric, two real daemons, and for the cloud a controller."""

import json
import subprocess
from contextlib import ExitStack, closing
from typing import Any

from podnic.lab import bgp, fabric, traffic
from podnic.lab.hosts import LabSandbox, program
from podnic.lab.node import PODNIC, LabNode
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.vxnet import ProviderName
from podnic.store.urls import open_store

NODES = ("node-a", "node-b")
CLOUD_VXNET = "vxnet-demo"
_VXNETS: dict[ProviderName, dict[str, Any]] = {
    "macvlan": {"parent": "eth0"},
    "device": {"match": {"name": "nic*"}},
    "qingcloud": {"id": CLOUD_VXNET},
    "routed": {},
}
_POOLS = {
    "blue": (fabric.SUBNET_V4, fabric.GATEWAY_V4, "192.0.2.50", "192.0.2.199"),
    "blue6": (fabric.SUBNET_V6, fabric.GATEWAY_V6, "2001:db8::50", "2001:db8::ff"),
}


class Stage:
    """All of it ends when `cleanup` unwinds."""

    def __init__(self, provider: ProviderName, cleanup: ExitStack) -> None:
        self.provider, self._cleanup = provider, cleanup
        self.fabric = cleanup.enter_context(fabric.Fabric())
        self._url = f"sqlite:{self.fabric.directory}/store.db"
        self._store = cleanup.enter_context(closing(open_store(self._url)))
        self.nodes = [self._node(name) for name in NODES]
        self.pools = ["blue"] if provider == "qingcloud" else list(_POOLS)  # The cloud's is IPv4.

    def start(self) -> None:
        objects = [_object("VxNet", "lan", {self.provider: _VXNETS[self.provider]})]
        objects += [_pool(name, is_routed=self.provider == "routed") for name in self.pools]
        documents = "\n---\n".join(map(json.dumps, objects))
        self.fabric.switch.run(*PODNIC, "apply", "--store", self._url, "-f", "-", input=documents)
        for node in self.nodes:
            node.start(wait=False)
        if self.provider == "qingcloud":
            self._start_cloud()
        if self.provider == "routed":
            self._start_speakers()
        for node in self.nodes:
            node.await_ready()

    def new_pod(self, name: str) -> LabSandbox:
        """A sandbox with a server that answers with `name`."""
        sandbox = self.fabric.add_sandbox(name)
        traffic.serve(sandbox)
        return sandbox

    def claim(self, name: str) -> NICClaim | None:
        return self._store.get(NICClaim, name, "default")

    def _node(self, name: str) -> LabNode:
        if self.provider == "routed":
            host = self.fabric.add_rack(name)
        else:
            host = self.fabric.add_node(name, nics=2 if self.provider == "device" else 0)
        return LabNode(host, self.fabric.directory, self._url, args=["--instance-id", f"i-{name}"])

    def _start_speakers(self) -> None:
        bird, directory = program("bird"), self.fabric.directory
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.fabric.router.spawn(*bgp.router(bird, directory / "router"), **quiet)
        for host in self.fabric.nodes.values():
            own = directory / f"{host.name}-bird"
            host.spawn(*bgp.bird_on_node(bird, own, host.number, host.gateways), **quiet)

    def _start_cloud(self) -> None:
        from podnic.lab.qingcloud.hotplug import HotPlug
        from podnic.lab.qingcloud.stand_in import StandIn

        switch = self.fabric.switch
        vms = {f"i-{node.name}": node.host.path for node in self.nodes}
        cloud = StandIn(HotPlug(switch, "lan", vms), job_seconds=0.5, inside=switch.entered)
        self._cleanup.enter_context(cloud)
        cloud.add_vxnet(CLOUD_VXNET, fabric.SUBNET_V4, fabric.GATEWAY_V4)
        for vm in vms:
            cloud.add_vm(vm)
        config = cloud.write_config(self.fabric.directory / "qingcloud.yaml")
        # At this level it speaks only if the demo is about to fail.
        flags = ["--store", self._url, "--qingcloud-config", str(config), "--log-level", "error"]
        controller = switch.spawn(*PODNIC, "controller", *flags, stdin=subprocess.DEVNULL)
        self._cleanup.callback(controller.kill)


def _pool(name: str, *, is_routed: bool) -> dict[str, Any]:
    subnet, gateway, first, last = _POOLS[name]
    if is_routed:
        subnet = bgp.SUBNET_V6 if ":" in subnet else bgp.SUBNET_V4
        return _object("IPPool", name, {"vxnet": "lan", "subnet": subnet, "default": True})
    spec = {"vxnet": "lan", "subnet": subnet, "gateway": gateway, "default": True}
    return _object("IPPool", name, {**spec, "ranges": [{"startIP": first, "endIP": last}]})


def _object(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    header = {"apiVersion": "podnic.io/v1alpha1", "kind": kind}
    return {**header, "metadata": {"name": name}, "spec": spec}
