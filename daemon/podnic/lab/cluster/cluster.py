"""A whole Kubernetes cluster in namespaces. It needs root, and dies with its process."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from podnic.lab.cluster import boot, cgroups, images, wiring
from podnic.lab.cluster.api import Object
from podnic.lab.cluster.control_plane import ControlPlane
from podnic.lab.cluster.machines import Machine
from podnic.lab.cluster.nodes import Node, Sandbox
from podnic.lab.cluster.programs import LabError, environment, find_program, wait_for
from podnic.lab.cluster.relay import Relay

T = TypeVar("T")

PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr", "runc", "kubelet", "kube-proxy")


class Cluster:
    """A context manager. Its nodes stay NotReady until they have a CNI config.

    `directory` gets the keys and the logs. `proxy_mode` is kube-proxy's: "" runs none, and
    "iptables,nftables" gives the nodes these in turn. `extender` is a URL prefix as seen from `cp`,
    and `scheduler` has more fields of KubeSchedulerConfiguration. `cluster_cidr` is kube-proxy's.
    With `racks`, each node is behind the router in a subnet of its own.
    """

    def __init__(
        self,
        tools: Path,
        directory: Path,
        *,
        nodes: int = 2,
        spare_nics: int = 8,
        proxy_mode: str = "iptables",
        strict_rp_filter: bool = False,
        extender: str = "",
        scheduler: Object | None = None,
        cluster_cidr: str = "",
        racks: bool = False,
    ) -> None:
        self._racks = racks
        self.tools, self.directory = tools.resolve(), directory.resolve()
        self._proxy_modes, self._cluster_cidr = proxy_mode.split(","), cluster_cidr
        self._spare_nics, self._strict_rp_filter = spare_nics, strict_rp_filter
        self._extender, self._scheduler = extender, scheduler
        self._names = [f"n{number}" for number in range(1, nodes + 1)]
        self._env = {"PATH": f"{self.tools}:{environment()['PATH']}"}
        self._cleanup = contextlib.ExitStack()
        self.nodes: dict[str, Node] = {}
        self.machines: dict[str, Machine] = {}

    def __enter__(self) -> Self:
        try:
            self._check_host()
            self._boot_machines()
            self._start_kubernetes()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._cleanup:  # machines first, so that their logs do not end in our own outage
            in_parallel(Machine.halt, self.machines.values())

    def wait_until_ready(self) -> None:
        """Wait until pods can be scheduled to every node."""

        def ready(node: Object) -> bool:
            conditions = {item["type"]: item["status"] for item in node["status"]["conditions"]}
            taints = [taint["key"] for taint in node["spec"].get("taints", [])]
            return conditions["Ready"] == "True" and "node.kubernetes.io/not-ready" not in taints

        what = f"the nodes to be Ready (see {self.directory})"
        wait_for(what, lambda: all(map(ready, self.api.items("Node"))))

    def import_image(self, archive: Path) -> None:
        in_parallel(lambda node: node.import_image(archive), self.nodes.values())

    def add_nic(self, node: str, name: str, mac: str = "") -> None:
        """Hot-plug a NIC. Its other end is the link NODE-NAME of `switch`."""
        wiring.cable(self.switch, self.nodes[node], name, mac=mac)

    def sandbox(self, pod: Object) -> Sandbox:
        node, uid = self.nodes[pod["spec"]["nodeName"]], pod["metadata"]["uid"]
        return wait_for(f"{pod['metadata']['name']}'s sandbox", lambda: node.sandbox_of(uid))

    def partition(self, node: str) -> None:
        """Cut a node off from the control plane. Its pods stay on the wire."""
        cp = self.cp.address
        self.nodes[node].nft(f"""
            table inet partition {{
                chain in {{ type filter hook input priority -300; ip saddr {cp} drop; }}
                chain out {{ type filter hook output priority 300; ip daddr {cp} drop; }}
            }}
        """)

    def heal(self, node: str) -> None:
        self.nodes[node].nft("table inet partition\ndelete table inet partition")

    def restart(self, name: str) -> Node:
        """Power a node off if it is on, and boot it with an empty disk. It has no CNI config."""
        old = self.nodes[name]
        old.halt()
        ports = f" {name}-"
        uplink = self.router if self._racks else self.switch
        wait_for(f"{name}'s links to go", lambda: ports not in uplink.ip("link show"))
        node = self.machines[name] = self._new_node(name, old.logs / "restarted")
        node.boot()
        self.nodes[name] = node
        self._wire(node)
        self._start_runtime(node)
        node.start_kubelet(self.control_plane, self.server)
        self._start_proxy(node)
        return node

    def _check_host(self) -> None:
        if os.geteuid():
            raise LabError("the cluster lab makes namespaces and cgroups: run it as root")
        for program in PROGRAMS:
            find_program(self.tools, program)
        for path in (self.tools, self.directory, Path(__file__), Path(sys.executable)):
            if any(path.is_relative_to(hidden) for hidden in boot.PRIVATE):
                raise LabError(f"move {path} out of {', '.join(boot.PRIVATE)}: nodes cannot see it")

    def _boot_machines(self) -> None:
        self._cgroups = cgroups.find_parents(Path("/proc/self/cgroup").read_text())
        cgroups.remove_stale(self._cgroups)
        self.switch, self.router, self.client, self.cp = (
            Machine(name, self.directory / name, self._env)
            for name in ("switch", "router", "client", "cp")
        )
        self.nodes = {name: self._new_node(name, self.directory / name) for name in self._names}
        others = (self.switch, self.router, self.client, self.cp)
        self.machines = {machine.name: machine for machine in (*others, *self.nodes.values())}
        in_parallel(Machine.boot, self.machines.values())

        wiring.build_switch(self.switch)
        wiring.connect_router(self.switch, self.router, self.client)
        wiring.connect(self.switch, self.cp, wiring.machine_address(0))
        for node in self.nodes.values():
            self._wire(node)

    def _new_node(self, name: str, logs: Path) -> Node:
        return Node(name, logs, self._env, cgroups.create(self._cgroups))

    def _wire(self, node: Node) -> None:
        filtering = int(self._strict_rp_filter)
        filters = {f"ipv4/conf/{scope}/rp_filter": filtering for scope in ("all", "default")}
        node.sysctl({"ipv4/ip_forward": 1, **filters})
        number = self._names.index(node.name) + 1
        if self._racks:
            wiring.connect_rack(self.router, node, number)
            return
        wiring.connect(self.switch, node, wiring.machine_address(number))
        wiring.cable(self.switch, node, *(f"nic{n}" for n in range(self._spare_nics)))

    def _start_runtime(self, node: Node) -> None:
        node.start_runtime(self.tools.parent / "lib/cni/loopback", self.directory / "images.tar")

    def _start_proxy(self, node: Node) -> None:
        node.kubelet.wait_until("register", partial(self.api.get, "Node", node.name))
        if mode := self._proxy_modes[self._names.index(node.name) % len(self._proxy_modes)]:
            node.start_proxy(self._proxy_kubeconfig, mode, self._cluster_cidr)

    def _start_kubernetes(self) -> None:
        self.control_plane = plane = ControlPlane(
            self.tools, self.cp.logs, prefix=self.cp.in_network, address=self.cp.address
        )
        self._cleanup.callback(plane.close)
        self._cleanup.callback(Relay(plane.port, connect_in=self.cp.entered).close)
        self.api, self.kubectl, self.kubeconfig = plane.api, plane.kubectl, plane.kubeconfig
        self.server = f"https://{self.cp.address}:{plane.port}"
        """The API server as the nodes reach it."""

        images.write_archive(self.directory / "images.tar")
        with ThreadPoolExecutor(1) as background:
            serving = background.submit(plane.start)
            in_parallel(self._start_runtime, self.nodes.values())
            serving.result()
        self.controller_manager = plane.start_controller_manager("*", ["--node-monitor-period=1s"])
        self.scheduler = plane.start_scheduler(self._extender, self._scheduler)
        for node in self.nodes.values():
            node.start_kubelet(plane, self.server)
        self._proxy_kubeconfig = plane.user_kubeconfig("system:kube-proxy", server=self.server)
        for node in self.nodes.values():
            self._start_proxy(node)
        wait_for("the default ServiceAccount", lambda: self.api.get("ServiceAccount", "default"))


def in_parallel(work: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, items))
