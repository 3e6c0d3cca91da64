"""Moves a QingCloud NIC into each pod, once the controller has attached it to this VM."""

import threading

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.selection.plans import Plan
from podnic.model.attachment import Attachment
from podnic.model.errors import InvalidRequest, TryAgain
from podnic.model.kube.core import Node
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_network import WAITING, blocker
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode, Reach
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC, InterfaceConfig
from podnic.net.netlink.link_events import LinkEvents
from podnic.net.netns.sandbox import Host, Link, Sandbox
from podnic.net.probe import Answer
from podnic.providers import passthrough
from podnic.providers.protocol import Provider
from podnic.providers.qingcloud import instance
from podnic.providers.qingcloud.addresses import CloudAddresses
from podnic.providers.qingcloud.arrival import Arrival, no_nic_yet
from podnic.runtime.deadline import Deadline
from podnic.store.protocol import Conflict, Store

_ATTEMPTS = 5
_LINK_SECONDS = 1.0
"""For a spare NIC that has only just been attached, or is on its way back from a pod."""


class QingCloudProvider(Provider):
    COUNTS_NICS = True

    def __init__(
        self, host: Host, store: Store, node: str, allocator: Allocator | None = None
    ) -> None:
        allocator = allocator or Allocator(store, node)
        self._addresses = CloudAddresses(store, allocator, node, self._has_link)
        self._host, self._store, self._node = host, store, node
        self._lock = threading.Lock()
        self._reserved: set[int] = set()
        """The index that each pod's NIC has, or will have, in its sandbox."""
        self._events: LinkEvents | None = None
        self._is_vm = False

    def survey(self, vxnet: VxNet) -> Reach:
        """Spare NICs and those of idle claims count as free: they give way to a pod."""
        self._require_instance()
        cloud = vxnet.status.cloud
        free = min(cloud.slots_of(self._node) - len(self._reserved), cloud.free_nics)
        return Reach(name=vxnet.name, freeNICs=max(0, free))

    def instance_id(self, node: Node) -> str:
        return instance.find_instance_id(None, node)

    def bind(self, claim: NICClaim, plan: Plan, deadline: Deadline) -> NICClaim:
        return self._addresses.bind(claim, plan, deadline)

    def prepare(self, vxnet: VxNet, claim: NICClaim) -> None:
        for _ in range(_ATTEMPTS if claim.status.cloud_nic else 0):
            nic = self._store.get(CloudNIC, claim.status.cloud_nic)
            if nic is None or not nic.belongs_to(claim) or nic.spec.node == self._node:
                return
            try:
                self._store.update(nic.with_spec(node=self._node), durable=False)
            except Conflict:
                continue
            return

    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> NIC:
        if not claim.status.cloud_nic:
            fault = blocker(claim.status.conditions)
            lasting = fault and fault.reason != WAITING
            raise TryAgain(fault.message) if fault and lasting else no_nic_yet(claim)
        slots = vxnet.status.cloud.slots_of(self._node)
        with self._lock:
            if len(self._reserved) >= slots:
                raise TryAgain(
                    f"pods have all {slots} NICs that this VM can take", fix="use another node"
                )
            self._reserved.add(index)
        return NIC(provider="qingcloud", index=index)

    def keep(self, nic: NIC) -> None:
        with self._lock:
            self._reserved.add(nic.index)

    def await_arrival(self, nic: NIC, claim: NICClaim, deadline: Deadline) -> NIC:
        link = Arrival(self._store, self._link_events(), self._node, claim).wait(deadline)
        return nic.replace(host=passthrough.describe(self._host, link))

    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        assert nic.host
        # Cloud images run DHCP on every NIC that appears, but this one is podnic's.
        passthrough.strip(self._host, nic.host)
        # The cloud delivers by the NIC's own MAC.
        passthrough.move_in(self._host, nic, sandbox, config.replace(mac=""))

    def probe(self, record: Attachment, sandbox: Sandbox) -> list[Answer]:
        """The address travels with the NIC, which is here."""
        return []

    def recover(self, nic: NIC, claim: NICClaim, sandbox: Sandbox, link: Link) -> NIC:
        """The hold is written before the NIC arrives, so it lacks the NIC's name on the VM."""
        found = passthrough.describe(sandbox, link)
        found = found.replace(name=f"dev{link.index}", mac=claim.status.mac, up=False)
        return nic.replace(host=nic.host or found)

    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        """The NIC stays on this VM until another node wants it."""
        if arrival := passthrough.move_out(self._host, nic, sandbox):
            arrival.result(passthrough.ARRIVAL_SECONDS)
        with self._lock:
            self._reserved.discard(nic.index)

    def close(self) -> None:
        if self._events:
            self._events.close()

    def _link_events(self) -> LinkEvents:
        with self._lock:
            self._events = self._events or LinkEvents(self._host)
            return self._events

    def _has_link(self, mac: str) -> bool:
        return self._link_events().wait_for(mac, Deadline(_LINK_SECONDS)) is not None

    def _require_instance(self) -> None:
        """The daemon publishes the id. Until it has published anything, the node may be a VM."""
        published = None if self._is_vm else self._store.get(NICNode, self._node)
        if published and not published.spec.instance_id:
            raise InvalidRequest(
                "this node has no instance id",
                fix=f"pass --instance-id, or set the Node's annotation {instance.ANNOTATION}, or "
                f"the file {instance.FILE}",
            )
        self._is_vm = self._is_vm or published is not None
