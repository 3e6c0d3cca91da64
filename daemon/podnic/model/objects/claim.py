"""NICClaim: a workload's addresses, MAC and NIC. `holds` has its transitions."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from pydantic import Field

from podnic.model import values
from podnic.model.base import GROUP, Condition, Key, Model, Problem, Resource
from podnic.model.lifecycle import retention
from podnic.model.sandbox import NIC, SandboxID

ON_DEMAND_LABEL = f"{GROUP}/on-demand"
"""Marks a claim that a daemon made for a pod, rather than a user ahead of it."""

Phase = Literal["Pending", "Held", "Retained"]
FenceReason = Literal["Forced", "OutOfService", "LeaseExpired", "CloudDetached"]


class Workload(Model):
    kind: str
    """Such as StatefulSet, or Pod for a pod without a controller."""
    name: str
    """Its name. A workload that is created again under this name is the same one."""


class NICClaimSpec(Model):
    pools: tuple[str, ...] = ()
    """Pools in order of preference. The claim gets one address per family."""
    ips: tuple[values.HostText, ...] = ()
    """Fixed addresses. Of several in one family, the claim takes the first that is free."""
    mac: values.MACText | None = None
    """A fixed MAC. By default it is derived from the VxNet and the address."""
    retain: retention.RetainText | None = None
    """never, workload, always (the default), or an idle time such as 30m."""
    workload: Workload | None = None
    """The workload whose life `retain: workload` follows."""


class PodOnNode(Model):
    node: str
    """The pod's node."""
    pod: str = ""
    """The pod's name, in the claim's namespace."""
    pod_uid: str = Field(default="", alias="podUID")
    """The pod's UID."""
    since: datetime | None = None
    """When this began."""


class Holder(PodOnNode):
    container_id: str = Field(default="", alias="containerID")
    """The sandbox. Empty for an adopted address, whose ADD podnic never saw."""
    interface: str = ""
    """The interface's name in the pod."""
    network: str = ""
    """The name in the CNI config."""
    default_network: str = ""
    """The definition that the pod asked Multus to take its eth0 from, as NAMESPACE/NAME."""
    sandbox: SandboxID | None = None
    """Lets the daemon find the sandbox if its journal is lost."""
    nic: NIC | None = None
    """Lets the daemon take the NIC back. Absent if another plugin made the link."""
    term: int | None = None
    """For a leased pool, the node's heartbeat term that this hold lives and ends with."""


class Standby(Model):
    holder: Holder
    """The hold that it will have. Until then it can neither send nor draw traffic."""
    beside: str
    """The container whose guest it is to receive."""
    announced: bool = False
    """The guest runs there. So when the present hold ends, this one begins in the same write."""


class Fence(Model):
    reason: FenceReason | Literal["Suspected", "FirstUse"]
    """What ended the last hold, or why else the address may be in use."""
    node: str = ""
    """The node that may still have the address."""


class Move(Model):
    node: str
    """Where `podnic move` sends the claim."""
    pod_uid: str = Field(alias="podUID")
    """The pod that is being replaced."""
    requested_at: datetime
    """When the move was asked for."""


class PastHold(PodOnNode):
    until: datetime
    """When the hold ended."""
    ended_by: str
    """Released, Migrated, or the reason for fencing."""


class NICClaimStatus(Model):
    phase: Phase | None = None
    """Pending without addresses, Held by a pod, or Retained for the next one."""
    addresses: tuple[values.StoredAddress, ...] = ()
    """One address per family, with its prefix length. Written once."""
    pools: tuple[str, ...] = ()
    """The pool of each address, in the same order."""
    vxnet: str = ""
    """The VxNet that the addresses are on."""
    mac: str = ""
    """The MAC that goes with the addresses."""
    cloud_nic: str = Field(default="", alias="cloudNIC")
    """The CloudNIC that carries the address, on a cloud VxNet."""
    holder: Holder | None = None
    """The one sandbox that may have the addresses now."""
    epoch: int = 0
    """How many holds there have been. A release names its own."""
    standby: Standby | None = None
    """The sandbox that the holder's virtual machine is migrating to."""
    wanted_by: PodOnNode | None = None
    """A pod that waits for the holder to let go."""
    fence: Fence | None = None
    """Set until a holder has probed the wire and found the addresses unused."""
    move: Move | None = None
    """Steers the next pod to a node."""
    idle_since: datetime | None = None
    """When the last hold ended. An idle time counts from here."""
    orphaned_since: datetime | None = None
    """When the workload and its pods were first seen to be gone."""
    history: tuple[PastHold, ...] = ()
    """The last few holds, oldest first."""
    conditions: tuple[Condition, ...] = ()
    """Ready is False if the claim cannot get its addresses, and says why."""


class NICClaim(Resource):
    """A workload's addresses, MAC and NIC: to the network what a PVC is to a disk."""

    KIND = "NICClaim"
    PLURAL = "nicclaims"
    NAMESPACED = True

    spec: NICClaimSpec = NICClaimSpec()
    """What the claim asks for."""
    status: NICClaimStatus = NICClaimStatus()
    """What it has, and who holds it."""

    @property
    def retain(self) -> str:
        return self.spec.retain or retention.ALWAYS

    @property
    def sandbox(self) -> SandboxID | None:
        """The holder's."""
        return self.status.holder.sandbox if self.status.holder else None

    @property
    def heir(self) -> Holder | None:
        """Who holds the claim next, as soon as the present hold ends."""
        standby = self.status.standby
        return standby.holder if standby and standby.announced else None

    @property
    def retained(self) -> bool:
        return self.retain != retention.NEVER

    @property
    def ips(self) -> tuple[values.IP, ...]:
        """The addresses that it has."""
        return tuple(values.host_of(address) for address in self.status.addresses)

    @property
    def reference(self) -> "ClaimReference":
        return ClaimReference(namespace=self.namespace, name=self.name, uid=self.uid)

    def problems(self) -> list[Problem]:
        return list(self._problems())

    def _problems(self) -> Iterator[Problem]:
        spec = self.spec
        yield from values.check("metadata.name", values.parse_name, self.name)
        yield from values.check("metadata.namespace", values.parse_short_name, self.namespace)
        yield from values.check("spec.mac", values.parse_mac, spec.mac)
        yield from values.check("spec.retain", retention.parse_retain, spec.retain)
        for index, pool in enumerate(spec.pools):
            yield from values.check(f"spec.pools[{index}]", values.parse_short_name, pool)
        for index, address in enumerate(spec.ips):
            yield from values.check(f"spec.ips[{index}]", values.host_of, address)


class ClaimReference(Model):
    namespace: str
    """The claim's namespace."""
    name: str
    """The claim's name."""
    uid: str
    """The claim's UID. A claim that is created again under the same name is another one."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    def as_told_to(self, namespace: str) -> str:
        """A tenant does not learn the names of another's objects."""
        return f"claim {self.key}" if namespace == self.namespace else "another namespace's claim"
