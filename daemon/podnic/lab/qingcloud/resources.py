"""What the stand-in's account holds."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network
from typing import Any, Protocol


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass
class Network:
    id: str
    subnet: IPv4Network
    gateway: str
    in_vpc: bool = True
    occupied: set[str] = field(default_factory=set)
    """Addresses of things that are not NICs, such as load balancers."""

    def describe(self) -> dict[str, Any]:
        router = {
            "ip_network": str(self.subnet),
            "manager_ip": self.gateway,
            "dyn_ip_start": str(self.subnet[2]),
            "dyn_ip_end": str(self.subnet[-2]),
        }
        return {"vxnet_id": self.id, "vxnet_type": 1, "router": router if self.in_vpc else None}


@dataclass
class VM:
    id: str
    zone: str
    status: str = "running"
    hung: bool = False
    busy_until: float = 0.0
    """When its last job ends."""

    @property
    def down(self) -> bool:
        return self.hung or self.status != "running"


@dataclass
class NIC:
    id: str
    name: str
    network: str
    address: str
    bound: bool = False
    """Whether the cloud drops what does not come from its MAC and address."""
    primary: bool = False
    vm: str = ""
    security_group: str = ""
    job: "Job | None" = None
    """Locks the NIC while it runs."""


@dataclass
class Job:
    id: str
    action: str
    vm: str
    nics: list[NIC]
    began: float
    ended: float | None = None
    status: str = "working"

    @property
    def attaches(self) -> bool:
        return self.action == "AttachNics"

    def describe(self) -> dict[str, Any]:
        return {
            "job_id": self.id,
            "job_action": self.action,
            "status": self.status,
            "resource_ids": ",".join(nic.id for nic in self.nics),
        }


class Wiring(Protocol):
    """What makes a NIC appear in its VM, and takes it away."""

    def plug(self, nic: NIC, vm: str) -> None: ...

    def unplug(self, nic: NIC) -> None: ...
