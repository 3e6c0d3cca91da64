"""VxNet: one layer-2 network, and how nodes get NICs on it."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from podnic.model import values
from podnic.model.base import Condition, Model, Problem, Resource
from podnic.model.kube.selectors import NodeSelector
from podnic.model.objects.cloud_network import CloudNetwork
from podnic.model.objects.pool import Suspect

ProviderName = Literal["macvlan", "device", "qingcloud"]
PROVIDER_NAMES: tuple[ProviderName, ...] = ("macvlan", "device", "qingcloud")


class Macvlan(Model):
    parent: str
    """The host link that carries the pods' macvlan links."""


class DeviceMatch(Model):
    name: str | None = None
    """A shell pattern for the link's name, such as ens1f0v*."""
    driver: str | None = None
    """A shell pattern for the kernel driver, such as iavf."""
    pci_address: str | None = None
    """A shell pattern for the PCI address, such as 0000:3b:02.*."""
    mac: values.MACText | None = None
    """A shell pattern for the NIC's own MAC, in either letter case."""


class Device(Model):
    match: DeviceMatch
    """Which host NICs pods may take. Every key that is given must match."""
    keep_mac: bool = Field(default=False, alias="keepMAC")
    """The NIC keeps its own MAC, and only addresses follow the pod."""


class QingCloud(Model):
    id: str
    """The cloud's id of the network, such as vxnet-abc123."""
    warm_nics: int = Field(default=0, alias="warmNICs", ge=0, le=63)
    """Spare NICs to keep attached, per node and pool."""


class VxNetSpec(Model):
    macvlan: Macvlan | None = None
    """Give each pod a macvlan link on a host link."""
    device: Device | None = None
    """Move a host NIC into each pod."""
    qingcloud: QingCloud | None = None
    """Give each pod a QingCloud NIC, which moves between VMs."""
    mtu: int | None = Field(default=None, ge=68, le=65535)
    """The MTU of the pods' links. By default that of the parent or NIC."""
    node_selector: NodeSelector | None = None
    """The nodes that are connected to this network. By default all."""
    wire: str | None = None
    """A name for the layer-2 network. VxNets with the same one never give out the same address."""


class VxNetStatus(Model):
    conditions: tuple[Condition, ...] = ()
    """Ready is False if the VxNet cannot be used, and says why."""
    cloud: CloudNetwork = CloudNetwork()
    """On a cloud VxNet, its limits and the addresses that others have taken."""
    same_wire: tuple[str, ...] = ()
    """The other VxNets that were found to be on this wire."""
    suspects: tuple[Suspect, ...] = ()
    """Addresses that are probed on the wire before their next use, through whichever pool."""


class VxNet(Resource):
    """One layer-2 network, owned by no node."""

    KIND = "VxNet"
    PLURAL = "vxnets"

    spec: VxNetSpec
    """How nodes reach the network."""
    status: VxNetStatus = VxNetStatus()
    """What the controller found."""

    @property
    def provider(self) -> ProviderName:
        """Only for a VxNet without problems."""
        return self._providers()[0]

    def _providers(self) -> list[ProviderName]:
        return [name for name in PROVIDER_NAMES if getattr(self.spec, name) is not None]

    def problems(self) -> list[Problem]:
        return list(self._problems())

    def _problems(self) -> Iterator[Problem]:
        spec = self.spec
        yield from values.check("metadata.name", values.parse_short_name, self.name)
        if len(self._providers()) != 1:
            yield Problem("spec", "set exactly one of macvlan, device and qingcloud")
        if spec.macvlan:
            parent = spec.macvlan.parent
            yield from values.check("spec.macvlan.parent", values.parse_interface_name, parent)
        if spec.device and not any(spec.device.match.to_wire().values()):
            yield Problem("spec.device.match", "set name, driver, pciAddress or mac")
        if spec.qingcloud and not spec.qingcloud.id:
            yield Problem("spec.qingcloud.id", "set the cloud's id, such as vxnet-abc123")
        if spec.node_selector:
            yield from spec.node_selector.problems("spec.nodeSelector")
