"""What a daemon must remember of a sandbox and its NIC to undo an ADD, even after a restart."""

from typing import Annotated

from pydantic import Field, WithJsonSchema

from podnic.model.base import Model
from podnic.model.objects.pool import Route
from podnic.model.objects.vxnet import PROVIDER_NAMES

GUARDED = "guarded-"
"""Starts the provider's name for a NIC in a guard. An older daemon, which would look for the NIC in
the pod, cannot read such a hold, and so never frees it."""
NIC_PROVIDERS = (*PROVIDER_NAMES, *(GUARDED + name for name in PROVIDER_NAMES))


class SandboxID(Model):
    path: str
    """Where the runtime mounted the network namespace. Paths vanish and are reused."""
    cookie: int
    """The kernel's id of the namespace, never reused within a boot."""
    nsid: int
    """The node's handle on the namespace, which works without the path."""
    boot_id: str = Field(alias="bootID")
    """The boot that the namespace belongs to."""
    node_cookie: int = 0
    """The cookie of the node's own namespace, which tells apart nodes that share a kernel."""


class VFSettings(Model):
    mac: str | None = None
    """The MAC that the physical function gives it."""
    vlan: int | None = None
    """Its VLAN, or 0 for none."""
    qos: int | None = None
    """The priority in that VLAN."""
    trust: bool | None = None
    """Whether it is trusted."""
    spoof_check: bool | None = None
    """Whether its source MAC is checked."""


class HostLink(Model):
    identity: str
    """What finds the NIC again, whatever the workload has changed."""
    name: str
    """Its name on the host."""
    mac: str
    """Its MAC on the host."""
    mtu: int
    """Its MTU on the host."""
    index: int = 0
    """Its interface index on the host."""
    up: bool = False
    """Whether it was up on the host."""
    pci_address: str = ""
    """Its PCI address, if it has one."""
    altnames: tuple[str, ...] = ()
    """Its alternative names on the host."""
    vf: VFSettings | None = None
    """Of a virtual function: the settings that podnic changes, as they were."""


class Export(Model):
    address: str
    """One of the pod's addresses."""
    metric: int
    """Of its route. Each holder of an address has a lower one than the last."""
    despite_block: bool = False
    """It is announced by itself although the node's block covers it."""


class NIC(Model):
    provider: Annotated[str, WithJsonSchema({"type": "string", "enum": list(NIC_PROVIDERS)})]
    """The provider that takes the NIC back, after `guarded-` if the NIC is in a guard."""
    index: int
    """The interface index in the sandbox. It is chosen beforehand and unique on the node."""
    host: HostLink | None = None
    """How to restore a NIC that was moved in from the host."""
    table: int = 0
    """The routing table that announces its addresses, if one does."""
    exports: tuple[Export, ...] = ()
    """Their routes in that table. Only the node's journal has these."""
    for_guest: bool = False
    """The pod has a veth to its guard, which it may bridge to a virtual machine."""

    @property
    def maker(self) -> str:
        """Any name can be read, so that a claim or a record from a later release is kept."""
        return self.provider.removeprefix(GUARDED)


SECONDARY_METRIC = 2048
"""A secondary interface's routes have at least this metric, so that eth0's stay ahead."""


class HostPort(Model):
    host_port: int
    container_port: int
    protocol: str = "TCP"
    host_ip: str = Field(default="", alias="hostIP")


class Limit(Model):
    rate: int
    """In bits a second."""
    burst: int = 0
    """In bits."""


class SeenRoute(Model):
    dst: str
    gw: str = ""
    src: str = ""
    table: int
    metric: int = 0


class InterfaceConfig(Model):
    name: str
    mac: str
    mtu: int | None = None
    has_own_mtu: bool = False
    """The call asked for this MTU, so an edit of the VxNet's does not apply."""
    addresses: tuple[str, ...] = ()
    """With prefix lengths."""
    gateways: tuple[str, ...] = ()
    """At most one per family. Only reported: default routes are among `routes`."""
    routes: tuple[Route, ...] = ()
    """A route without `gw` is on-link."""
    host_cidrs: tuple[str, ...] = ()
    """Ranges to reach through the node. If there are any, the pod gets the service path."""
    via_node: bool = False
    """The link ends at the node, which forwards all that the pod sends."""
    lease_seconds: int | None = None
    source_check: bool = False
    guard: bool = False
    keeps_to_link: bool = False
    """A secondary interface whose addresses answer only by their own link."""
    service_source: str = ""
    """Empty for the daemon's."""
    host_ports: tuple[HostPort, ...] = ()
    ingress_limit: Limit | None = None
    egress_limit: Limit | None = None
