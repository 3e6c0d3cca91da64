"""Allocation: creating the one named after (VxNet, address) is the only lock on an address."""

from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from podnic.model import values
from podnic.model.annotations import WORKLOAD
from podnic.model.base import GROUP, Metadata, Model, Resource
from podnic.model.objects.claim import ClaimReference

POOL_LABEL = f"{GROUP}/pool"
OWNER_LABEL = f"{GROUP}/owner-uid"
RESTING_LABEL = f"{GROUP}/resting"
CHUNK_LABEL = f"{GROUP}/chunk"

CHUNK_BITS = 8
"""An allocator reads the Allocations of 2^8 neighbouring addresses at a time."""


class CloudNICReference(Model):
    name: str
    """The CloudNIC's name."""
    uid: str
    """The CloudNIC's UID."""


Owner = ClaimReference | CloudNICReference


class Rest(Model):
    since: datetime
    """When the address was freed."""
    namespace: str
    """The namespace of its last claim."""
    claim: str
    """That claim's name."""
    workload: str = ""
    """That claim's workload, as KIND/NAME."""


class AllocationSpec(Model):
    vxnet: str
    """The VxNet that the address is on."""
    address: str
    """The IP address, or a MAC that a user chose."""
    pool: str = ""
    """The pool that it came from. Empty for a MAC."""
    claim: ClaimReference | None = None
    """The claim that owns the address."""
    cloud_nic: CloudNICReference | None = Field(default=None, alias="cloudNIC")
    """The CloudNIC that owns the address, in place of a claim."""
    next: ClaimReference | None = None
    """A preemptor's claim or a transfer's target, which gets the address when it is freed."""
    rest: Rest | None = None
    """Its last rest under the pool's reuseDelay. It is resting now if it has no owner."""


class Allocation(Resource):
    """One address on one VxNet, and the claim that owns it."""

    KIND = "Allocation"
    PLURAL = "allocations"

    spec: AllocationSpec
    """The address and its owner."""

    @model_validator(mode="after")
    def _locks_its_address(self) -> Self:
        """Were name and spec to disagree, it would be freed as an orphan while it is in use."""
        spec = self.spec
        address = spec.address if self.is_mac else values.parse_ip(spec.address)
        if self.name != allocation_name(spec.vxnet, address):
            raise ValueError(f"it is not the name of {spec.address!r} on VxNet {spec.vxnet!r}")
        return self

    @classmethod
    def of(cls, vxnet: str, address: values.IP | str, pool: str, owner: Owner) -> "Allocation":
        """For an IP address, or for a MAC given as text."""
        labels = {}
        if not isinstance(address, str):
            labels = {POOL_LABEL: pool, CHUNK_LABEL: chunk_name(int(address))}
        metadata = Metadata(name=allocation_name(vxnet, address), labels=labels)
        spec = AllocationSpec(vxnet=vxnet, address=str(address), pool=pool)
        return cls(metadata=metadata, spec=spec).owned_by(owner)

    @property
    def owner(self) -> Owner | None:
        return self.spec.claim or self.spec.cloud_nic

    @property
    def is_mac(self) -> bool:
        return not self.spec.pool

    @property
    def is_resting(self) -> bool:
        return self.spec.rest is not None and self.owner is None

    def owned_by(self, owner: Owner) -> "Allocation":
        claim, nic = (owner, None) if isinstance(owner, ClaimReference) else (None, owner)
        changed = self.with_spec(claim=claim, cloud_nic=nic, next=None)
        labels = {**self.metadata.labels, OWNER_LABEL: owner.uid}
        labels.pop(RESTING_LABEL, None)
        return changed.with_metadata(labels=labels)

    def used_by(self, workload: str) -> "Allocation":
        """Its claim will be gone when it comes to rest, so it keeps the workload's name itself."""
        notes = {key: v for key, v in self.metadata.annotations.items() if key != WORKLOAD}
        return self.with_metadata(annotations=notes | ({WORKLOAD: workload} if workload else {}))


def allocation_name(vxnet: str, address: values.IP | str) -> str:
    text = f"mac-{address}" if isinstance(address, str) else address.exploded
    return f"{vxnet}.{text.replace('.', '-').replace(':', '-')}"


def chunk_prefix(vxnet: str, address: values.IP) -> str:
    """What the names of all Allocations in this address's chunk start with."""
    name = allocation_name(vxnet, address)
    return name[:-2] if address.version == 6 else name.rstrip("0123456789")


def chunk_name(number: int) -> str:
    return f"{number >> CHUNK_BITS:x}"
