"""A site whose daemons, controller and store a test can break, and bring back quickly."""

from contextlib import ExitStack, closing

from podnic.lab import bgp
from podnic.lab.fabric import GATEWAY_V4, SUBNET_V4, Fabric
from podnic.lab.node import pod_args
from podnic.lab.qingcloud.hotplug import HotPlug
from podnic.lab.qingcloud.stand_in import StandIn
from podnic.lab.qingcloud.switches import Limits
from podnic.lab.sampler import Sampler
from podnic.model.kube.lease import Lease
from podnic.net.background import wait_until
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.urls import open_store
from tests.faults.forked import Forked, ForkedNode
from tests.faults.invariants import nics_of
from tests.support import kube, objects
from tests.support.node.site import Site
from tests.support.speakers import Racks
from tests.support.waiting import eventually

SERVICES = {"serviceCIDRs": ["10.96.0.0/16"]}
_CLOUD_QUOTA = 10**6


class Rig(Site):
    """On SQLite, or on `apiserver`. On leaving, it fails if two sandboxes shared an address."""

    def __init__(self, apiserver=None):
        self.apiserver, self.cloud, self.controller = apiserver, None, None
        self.racks = None
        self._stack, self._relays = ExitStack(), {}
        fabric = self._stack.enter_context(Fabric())
        self._controller_log = fabric.directory / "controller.log"
        self._controller_log.touch()
        if apiserver:
            kube.empty(apiserver)
            store = KubernetesStore.connect(apiserver.kubeconfig)
        else:
            store = open_store(f"sqlite:{fabric.directory}/store.db")
        super().__init__(fabric, self._stack.enter_context(closing(store)), self._start_daemon)
        self.sampler = self._stack.enter_context(Sampler(fabric.sandboxes, interval=0.01))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._stack:
            for node in self.nodes:  # Shown on failure.
                print(f"--- daemon on {node.name} ---\n{node.log()[-8000:]}")
            print(f"--- controller ---\n{self._controller_log.read_text()[-8000:]}")
            self.stop_everything()
        assert self.sampler.duplicates == set()

    def stop_everything(self):
        for process in (*(node.process for node in self.nodes), self.controller):
            if process:
                process.kill()

    def _start_daemon(self, name, wait, nics=0, args=(), kind=ForkedNode, env=(), **options):
        host = self.fabric.nodes.get(name) or self.fabric.add_node(name, nics)
        args = [*args, "--instance-id", f"i-{name}"] if self.cloud else args
        env = dict(env)
        if self.apiserver:
            self.connect(host)
            self.apiserver.api.apply(
                {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}
            )
            env["KUBECONFIG"] = kube.daemon_kubeconfig(self.apiserver, name)
        node = kind(host, self.fabric.directory, self.store.url, args=args, env=env, **options)
        node.nics = nics_of(host)
        return node.start(wait)

    def connect(self, host):
        """Let a host reach the API server."""
        if host not in self._relays:
            self._relays[host] = self.apiserver.serve_in(host.entered)
            self._stack.callback(self.cut_off, host)

    def cut_off(self, host):
        if relay := self._relays.pop(host, None):
            relay.close()

    def start_controller(self, trap=None, env=()):
        """It leads at once: the Lease of a killed one is removed."""
        for lease in self.store.list(Lease):
            if lease.name == "podnic-controller":
                self.store.delete(lease)
        host, env = self.fabric.neighbour, dict(env)
        argv = ["controller", "--store", self.store.url]
        if self.cloud:
            argv += ["--qingcloud-config", self._cloud_config]
        if self.apiserver:
            self.connect(host)
            env["KUBECONFIG"] = kube.controller_kubeconfig(self.apiserver)
        self.controller = Forked(host, argv, self._controller_log, env, trap)
        return self.controller

    def cloud_network(self, *names, **spec):
        """Like `network`, with the stand-in for a cloud. Call it before starting these nodes."""
        fabric = self.fabric
        vms = {f"i-{name}": fabric.add_node(name).path for name in names}
        wiring = HotPlug(fabric.switch, "lan", vms)
        limits = Limits(requests_per_hour=_CLOUD_QUOTA)
        cloud = StandIn(wiring, job_seconds=0.02, limits=limits, inside=fabric.neighbour.entered)
        self.cloud = self._stack.enter_context(cloud)
        self._cloud_config = cloud.write_config(
            fabric.directory / "config.yaml", requests_per_hour=_CLOUD_QUOTA
        )
        for vm in vms:
            cloud.add_vm(vm)
        cloud.add_vxnet("vxnet-lan", SUBNET_V4)
        spec = {"default": True, "gateway": GATEWAY_V4, "ranges": objects.span(50, 249), **spec}
        self.apply(objects.vxnet(qingcloud={"id": "vxnet-lan"}), objects.pool(**spec))

    def routed_network(self, *names, **spec):
        """Like `network`, with these nodes in racks. Call it before starting them."""
        self.racks = Racks(self.fabric, *names)
        six = objects.pool("blue6", subnet=bgp.SUBNET_V6, default=True)
        self.apply(objects.vxnet(routed={}), objects.pool(default=True, **spec), six)

    def who_answers(self, address, timeout=5.0):
        """In racks, the router learns of an address only a moment after its ADD."""
        if self.racks and timeout == 5.0:
            wait_until(lambda: super(Rig, self).who_answers(address, 0.05), timeout)
        return super().who_answers(address, timeout)

    def podnic(self, *arguments):
        """Run a command as an administrator, and return what it printed."""
        host, log = self.fabric.neighbour, self.fabric.directory / "command.log"
        log.write_text("")
        env = {"PODNIC_STORE": self.store.url}
        if self.apiserver:
            self.connect(host)
            env["KUBECONFIG"] = self.apiserver.kubeconfig
        assert Forked(host, arguments, log, env).wait() == 0, log.read_text()
        return log.read_text()

    def bound_pod(self, name, node, **annotations):
        """A sandbox for a Pod on the API server, and the options of its calls. No kubelet runs."""
        sandbox = self.pod(name)
        annotations = {f"podnic.io/{key}": value for key, value in annotations.items()}
        document = kube.pod_document(name, node=node.name, annotations=annotations)
        sandbox.uid = self.apiserver.api.create(document)["metadata"]["uid"]
        return sandbox, {"args": pod_args(sandbox)}

    def force_delete(self, sandbox):
        self.apiserver.api.delete("Pod", sandbox.name, gracePeriodSeconds=0)

    def await_event(self, sandbox, *words):
        def found():
            ours = self.apiserver.api.items("Event", fields=f"involvedObject.uid={sandbox.uid}")
            return [each for each in ours if all(word in each["message"] for word in words)]

        return eventually(found, interval=0.1)[0]
