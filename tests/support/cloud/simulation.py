"""The cloud controller against the stand-in, round by round, on a clock that the test turns.

The store, the HTTP calls and the daemon's decisions are real. Only the kernel is left out.
"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

from podnic.controller.cloud.engine import Engine
from podnic.controller.context import Context
from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.claiming import claims, deletion
from podnic.ipam.claiming.user_claims import plan_ahead
from podnic.ipam.selection.catalog import Catalog
from podnic.lab.qingcloud.stand_in import StandIn
from podnic.model.base import Metadata
from podnic.model.errors import TryAgain
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, Holder, NICClaim, PodOnNode
from podnic.model.objects.cloud_network import blocker
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode, NICNodeSpec, Reach
from podnic.model.objects.vxnet import VxNet
from podnic.providers.qingcloud.addresses import CloudAddresses
from podnic.providers.qingcloud.arrival import Arrival
from podnic.providers.qingcloud.provider import QingCloudProvider
from podnic.runtime.deadline import Deadline
from tests.support import objects
from tests.support.controller import edit
from tests.support.kube import pod_document

CLOUD_ID = "vxnet-lab"
WRITES = ("CreateNics", "AttachNics", "DetachNics", "DeleteNics", "ModifyNicAttributes")


class Killed(BaseException):
    """Ends the controller where it stands. No `except Exception` can tidy up after it."""


class WholePod(Pod):
    """podnic's own model keeps too little of a spec to create a pod."""

    spec: dict


@dataclass
class SimulatedPod:
    name: str
    node: str
    claim: NICClaim
    pod: str = ""
    """Its name in the cluster, if it has one."""
    hold: Hold | None = None
    arrival: Arrival | None = None
    link: str = ""
    """The id of the NIC that it runs with."""
    error: str = ""


class Kernels:
    """Stands where the VMs' kernels would, and notes each link that is pulled out of a pod."""

    def __init__(self):
        self.links, self.pods, self.cut_off = {}, {}, []

    def plug(self, nic, vm):
        self.links[nic.id] = vm

    def unplug(self, nic):
        del self.links[nic.id]
        self.cut_off += [pod.name for pod in self.pods.values() if pod.link == nic.id]

    def wait_for(self, mac, deadline):
        return mac if mac in self.links else None


class Simulation(ExitStack):
    def __init__(self, store, directory, nodes="ab", warm=0, pool=None, job_seconds=4, **options):
        super().__init__()
        self.store, self.now, self.kernels = store, 0.0, Kernels()
        self.pods = self.kernels.pods
        self.cloud = self.enter_context(
            StandIn(self.kernels, job_seconds=job_seconds, clock=lambda: self.now, **options)
        )
        self.network = self.cloud.add_vxnet(CLOUD_ID, "192.0.2.0/24")
        self.config = self.cloud.write_config(directory / "config.yaml")
        for node in nodes:
            self.cloud.add_vm(f"i-{node}")
        self.populate(store, nodes, warm, pool)
        self._controller = self.enter_context(ExitStack())
        self.restart()

    def populate(self, store, nodes="ab", warm=0, pool=None):
        self.vxnet = store.create(objects.vxnet(qingcloud={"id": CLOUD_ID, "warmNICs": warm}))
        self.pool = store.create(objects.pool(**{"gateway": "192.0.2.1", **(pool or {})}))
        for node in nodes:
            metadata, spec = Metadata(name=node), NICNodeSpec(instanceID=f"i-{node}")
            made = store.create(NICNode(metadata=metadata, spec=spec))
            store.update_status(made.with_status(vxnets=(Reach(name="lan"),)))
            if store.has_cluster:
                store.create(Node(metadata=metadata))

    def keep_warm(self, count):
        cloud = self.vxnet.spec.qingcloud.replace(warm_nics=count)
        edit(self.store, self.vxnet, lambda vxnet: vxnet.with_spec(qingcloud=cloud))

    def restart(self):
        """Replace the controller with one that remembers nothing."""
        self._controller.close()
        self.leading = True
        self.context = Context(self.store, lambda: self.leading)
        self.watched = self.store.list
        self.engine = Engine(
            self.context, lambda kind: self.watched(kind), self.config, lambda: self.now
        )
        self._controller.callback(self.context.close)
        self._controller.callback(self.engine.close)

    # Time

    def run(self, seconds, until=lambda: False):
        """Whether the condition came true in time."""
        end, rounds_at_once = self.now + seconds, 0
        while True:
            try:
                pause = self.engine.run_round()
            except Killed:
                self.restart()
                pause = 0
            progress = [self._advance(pod) for pod in list(self.pods.values())]
            names = [nic.name for nic in self.our_nics()]
            assert len(names) == len(set(names)), "a NIC was made twice"
            if until():
                return True
            if pause == 0 or any(progress):
                rounds_at_once += 1
                assert rounds_at_once < 200, "the controller spins"
            elif self.now >= end:
                return False
            else:
                rounds_at_once = 0
                self._pass_time(min(pause, end - self.now))

    def wait(self, condition, seconds=900):
        assert self.run(seconds, condition), f"gave up with {self.pods} and {self.nics()}"

    def _pass_time(self, seconds):
        account = self.cloud.account
        with account.lock:
            self.now += min(seconds, account.advance() or seconds) + 1e-6
            account.advance()

    # Pods

    def begin(self, name, node, pod="", **spec):
        """Start an ADD for the claim of this name, which is retained unless it says otherwise."""
        template = deletion.protected(objects.claim(name, **{"pools": ["blue"], **spec}))
        claim = claims.ensure(self.store, template.with_metadata(labels={ON_DEMAND_LABEL: "true"}))
        self.pods[name] = SimulatedPod(name, node, claim, pod)
        self._advance(self.pods[name])
        return self.pods[name]

    def start(self, name, node, **options):
        pod = self.begin(name, node, **options)
        if not pod.link:
            self.wait(lambda: pod.link)
        return pod

    def start_with_pod(self, name, node, grace=0, **options):
        """With a Pod of the same name in the cluster."""
        document = pod_document(name, node=node, spec={"terminationGracePeriodSeconds": grace})
        self.store.create(WholePod.model_validate(document))
        return self.start(name, node, pod=name, **options)

    def lose_vm(self, node):
        """It hangs, so no DEL comes, and its pods are deleted by force."""
        self.cloud.account.vms[f"i-{node}"].hung = True
        for pod in [each for each in self.pods.values() if each.node == node]:
            del self.pods[pod.name]
            self.store.delete(self.store.get(Pod, pod.pod, "default"))

    def succeed(self, name, node):
        """Start a pod for a claim that may still be held."""
        self.want(name, node)
        return self.start(name, node)

    def stop(self, name):
        pod = self.pods.pop(name)
        if pod.hold:
            claims.release(self.store, pod.claim.key, pod.hold)
        else:
            claims.discard_unused(self.store, pod.claim.key)

    def move(self, name, node):
        self.stop(name)
        return self.start(name, node)

    def want(self, name, node, pod=""):
        wanted = PodOnNode(node=node, pod=pod)
        self.store.update_status(self.claim(name).with_status(wanted_by=wanted))

    def delete_claim(self, name):
        claims.remove(self.store, self.claim(name))

    def _advance(self, pod):
        """One step of an ADD, without waiting. Whether it got anywhere."""
        if pod.link:
            return False
        before = pod.hold, pod.link, self._requests()
        try:
            pod.claim = self.claim(pod.name)
            if not pod.claim.status.addresses:
                plan = plan_ahead(self.store, pod.claim, Catalog.read(self.store))
                addresses = CloudAddresses(self.store, Allocator(self.store, pod.node), pod.node)
                pod.claim = addresses.bind(pod.claim, plan, Deadline(0))
            if not pod.claim.status.holder:
                QingCloudProvider(None, self.store, pod.node).prepare(self.vxnet, pod.claim)
                holder = Holder(node=pod.node, pod=pod.pod, containerID=f"{pod.name}-{self.now}")
                pod.claim = claims.take(self.store, pod.claim, holder)
                pod.hold = Hold.on(pod.claim)
                pod.arrival = Arrival(self.store, self.kernels, pod.node, pod.claim)
            nic = self.store.get(CloudNIC, pod.claim.status.cloud_nic)
            if pod.hold and nic and self.kernels.links.get(nic.status.nic_id) == f"i-{pod.node}":
                pod.link = pod.arrival.wait(Deadline(0))
        except TryAgain as error:
            pod.error = str(error)
        return before != (pod.hold, pod.link, self._requests())

    def _requests(self):
        return {nic.name: nic.spec.recheck for nic in self.nics()}

    # Looking

    def claim(self, name):
        return self.store.get(NICClaim, name, "default")

    def nics(self):
        return self.store.list(CloudNIC)

    def nic_of(self, name):
        return self.store.get(CloudNIC, self.claim(name).status.cloud_nic)

    def spares(self):
        """How many are attached to each node."""
        return Counter(n.status.node for n in self.nics() if n.spare and n.is_on(n.status.node))

    def our_nics(self):
        return [nic for nic in self.cloud.nics() if nic.name.startswith("podnic-")]

    def blocker(self, item):
        fresh = self.store.get(type(item), item.name, item.namespace)
        type_ = "Ready" if isinstance(item, CloudNIC) else "CloudReady"
        return blocker(fresh.status.conditions, type_)

    def findings(self):
        return self.store.get(VxNet, "lan").status.cloud

    def mark(self):
        return len(self.cloud.gateway.requests)

    def writes(self, since=0):
        return {action: n for action, n in self.cloud.calls(since).items() if action in WRITES}

    def disagreement(self):
        """Between the cloud, the CloudNICs, the Allocations and the claims. Empty if none."""
        for allocation in self.store.list(Allocation):
            orphans.free_if_orphan(self.store, allocation)  # Another duty does this.
        nics = self.nics()
        in_cloud = {(n.name, n.id, n.address, n.vm) for n in self.our_nics()}
        stored = {(n.name, n.status.nic_id, n.ip, n.status.instance_id) for n in nics}
        locks = {(a.owner.uid, a.spec.address) for a in self.store.list(Allocation)}
        taken = {(n.spec.claim.uid, n.ip, n.status.nic_id) for n in nics if n.spec.claim}
        bound = [claim for claim in self.store.list(NICClaim) if claim.status.addresses]
        return [
            *(in_cloud ^ stored),
            *(locks ^ {(nic.uid, nic.ip) for nic in nics}),
            *(taken ^ {(claim.uid, str(claim.ips[0]), claim.status.mac) for claim in bound}),
            *(nic.name for nic in nics if nic.deleting or nic.status.phase.endswith("ing")),
        ]

    def assert_consistent(self, seconds=1500):
        self.run(seconds, lambda: not self.disagreement())
        assert self.disagreement() == []
        assert self.kernels.cut_off == []

    def live_a_life(self):
        """A start, a move and a deletion, each checked in the cloud."""
        first = self.start("db", "a")
        address = self.nic_of("db").ip
        second = self.move("db", "b")
        [nic] = (each for each in self.our_nics() if each.id == first.link)
        assert (second.link, nic.address, nic.vm) == (first.link, address, "i-b")
        self.stop("db")
        self.delete_claim("db")
        self.wait(lambda: not self.nics())
        self.assert_consistent()
        assert self.our_nics() == []
