"""CloudNIC: a NIC that podnic made in the cloud, where it should be and where it is."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import Field

from podnic.model import values
from podnic.model.base import GROUP, Condition, Metadata, Model, Resource
from podnic.model.objects.allocation import CloudNICReference
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.model.objects.vxnet import VxNet

NAME_PREFIX = "podnic-"
FINALIZER = f"{GROUP}/cloud-nic"
"""Stays until the NIC is gone from the cloud."""

Phase = Literal["Pending", "Creating", "Detached", "Attaching", "Attached", "Detaching"]


class CloudNICSpec(Model):
    vxnet: str
    """The VxNet that the NIC is on."""
    pools: tuple[str, ...] = ()
    """The pools that its address may come from, in order of preference."""
    ips: tuple[values.HostText, ...] = ()
    """If set, its address is the first of these that is free."""
    adopt: values.MACText | None = None
    """The id of a NIC that podnic made earlier, to use in place of a new one."""
    node: str = ""
    """The node that the NIC should be attached to."""
    claim: ClaimReference | None = None
    """The claim that has taken the NIC. Absent for a spare one."""
    claim_generation: int = 0
    """The version of the claim's spec that asked for it."""
    spare_since: datetime | None = None
    """When it last became a spare. The oldest spare is taken first."""
    plugged_epoch: int = 0
    """The claim's last hold that was given the link. It is never detached during that hold."""
    recheck: int = 0
    """A daemon raises this when its kernel disagrees with the status, to have the cloud asked."""


class CloudNICStatus(Model):
    phase: Phase = "Pending"
    """Pending until the NIC exists. A phase in -ing is stored before the call that begins it."""
    nic_id: str = Field(default="", alias="nicID")
    """The cloud's id of the NIC, which is its MAC."""
    address: str = ""
    """Its address, with the prefix length."""
    pool: str = ""
    """The pool that the address came from."""
    node: str = ""
    """The node that the NIC is attached to, or is being attached to or detached from."""
    instance_id: str = Field(default="", alias="instanceID")
    """That node's VM."""
    job: str = ""
    """The cloud's job that is attaching or detaching it."""
    conditions: tuple[Condition, ...] = ()
    """Ready is False if the cloud refused, with its code and message."""


class CloudNIC(Resource):
    """A NIC that podnic made in the cloud, where it should be and where it is."""

    KIND = "CloudNIC"
    PLURAL = "cloudnics"

    spec: CloudNICSpec
    """Where the NIC should be. Daemons and the controller write it."""
    status: CloudNICStatus = CloudNICStatus()
    """Where it is. Only the controller writes it."""

    @classmethod
    def named(cls, name: str, spec: CloudNICSpec) -> "CloudNIC":
        return cls(metadata=Metadata(name=name, finalizers=(FINALIZER,)), spec=spec)

    @property
    def reference(self) -> CloudNICReference:
        return CloudNICReference(name=self.name, uid=self.uid)

    @property
    def ip(self) -> str:
        """The address without its prefix length, or "" before it has one."""
        return self.status.address.partition("/")[0]

    @property
    def spare(self) -> bool:
        return self.spec.claim is None and not self.deleting

    @property
    def pool(self) -> str:
        """The pool of its address, or the first that it may come from."""
        return self.status.pool or next(iter(self.spec.pools), "")

    def belongs_to(self, claim: NICClaim) -> bool:
        return self.spec.claim is not None and self.spec.claim.uid == claim.uid

    def satisfies(self, desired: CloudNICSpec) -> bool:
        """Whether it exists, and can stand in for the NIC that would be made from this spec."""
        return (
            bool(self.status.nic_id)
            and self.spec.vxnet == desired.vxnet
            and self.status.pool in desired.pools
            and (not desired.ips or self.ip in desired.ips)
            and desired.adopt in (None, self.status.nic_id)
        )

    def taken_by(self, claim: ClaimReference, node: str) -> "CloudNIC":
        return self.with_spec(claim=claim, node=node, spare_since=None, plugged_epoch=0)

    def is_on(self, node: str) -> bool:
        return self.status.phase == "Attached" and self.status.node == node


def cluster_prefix(vxnet: VxNet) -> str:
    """What the names of this cluster's NICs on a VxNet start with.

    The VxNet's UID serves as the cluster's id: no other store has it, and a backup keeps it.
    """
    return f"{NAME_PREFIX}{_digest(vxnet.uid)}-"


def nic_name(vxnet: VxNet, seed: str) -> str:
    return cluster_prefix(vxnet) + _digest(seed)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
