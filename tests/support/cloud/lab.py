"""Real daemons and a real controller on a fabric, with the stand-in hot-plugging their NICs."""

import subprocess
from contextlib import ExitStack, closing

from podnic.lab import traffic
from podnic.lab.fabric import GATEWAY_V4, SUBNET_V4, Fabric
from podnic.lab.node import PODNIC, LabNode
from podnic.lab.qingcloud.hotplug import HotPlug
from podnic.lab.qingcloud.stand_in import StandIn
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.store.urls import open_store
from tests.support import objects
from tests.support.waiting import eventually


class CloudLab(ExitStack):
    def __init__(self, nodes="ab", job_seconds=0.2, **options):
        super().__init__()
        try:
            self._build(nodes, job_seconds, options)
        except BaseException:
            self.close()
            raise

    def _build(self, nodes, job_seconds, options):
        self.fabric = fabric = self.enter_context(Fabric())
        self.url = f"sqlite:{fabric.directory}/store.db"
        self.store = self.enter_context(closing(open_store(self.url)))
        hosts = {f"i-{name}": fabric.add_node(name) for name in nodes}
        wiring = HotPlug(fabric.switch, "lan", {vm: host.path for vm, host in hosts.items()})
        inside = fabric.neighbour.entered
        self.cloud = StandIn(wiring, job_seconds=job_seconds, inside=inside, **options)
        self.enter_context(self.cloud)
        self.config = self.cloud.write_config(fabric.directory / "config.yaml")
        self.nodes = {}
        for vm, host in hosts.items():
            self.cloud.add_vm(vm)
            node = LabNode(host, fabric.directory, self.url, args=["--instance-id", vm])
            self.nodes[host.name] = node.start(wait=False)
        self.start_controller()
        for node in self.nodes.values():
            node.await_ready()

    def start_controller(self):
        flags = ["--store", self.url, "--qingcloud-config", self.config, "--log-level", "debug"]
        with (self.fabric.directory / "controller.log").open("ab") as log:
            self.controller = self.fabric.neighbour.spawn(
                *PODNIC,
                "controller",
                *flags,
                "--metrics-address=127.0.0.1:9999",
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def controller_log(self):
        return (self.fabric.directory / "controller.log").read_text()

    def add_network(self, name, first, last, warm=0):
        """A VxNet and a pool of this name, with the fabric's addresses .first to .last."""
        self.cloud.add_vxnet(f"vxnet-{name}", SUBNET_V4)
        self.store.create(objects.vxnet(name, qingcloud={"id": f"vxnet-{name}", "warmNICs": warm}))
        ranges = objects.span(first, last)
        self.store.create(objects.pool(name, vxnet=name, gateway=GATEWAY_V4, ranges=ranges))

    def await_spares(self, pool, count):
        """On each node."""

        def ready():
            spares = [n for n in self.store.list(CloudNIC) if n.spare and n.pool == pool]
            return all(sum(n.is_on(node) for n in spares) >= count for node in self.nodes)

        eventually(ready, timeout=120)

    def start_pod(self, name, node, **args):
        """A pod that answers with its name, and the result of its ADD."""
        sandbox = self.fabric.add_sandbox(name)
        added = self.nodes[node].add(sandbox, args=args).checked()
        traffic.serve(sandbox)
        return sandbox, added

    def answers(self, address):
        reply = traffic.ask(self.fabric.client, address, tcp=True, timeout=10)
        return reply and reply.name
