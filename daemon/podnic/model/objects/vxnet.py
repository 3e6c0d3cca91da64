"""VxNet: one network, and how nodes get NICs on it."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from podnic.model import values
from podnic.model.base import Condition, Model, Problem, Resource
from podnic.model.kube.selectors import NodeSelector
from podnic.model.objects.cloud_network import CloudNetwork
from podnic.model.objects.pool import IPPool, Route, Suspect

PROVIDER_NAMES: tuple[str, ...] = ("macvlan", "device", "qingcloud", "ipvlan", "routed")
EXACTLY_ONE = f"set exactly one of {', '.join(PROVIDER_NAMES[:-1])} and {PROVIDER_NAMES[-1]}"
ProviderName = str
HOST_TABLES = (253, 254, 255, 7630, 7631)
"""default, main, local, and those of the service path."""
TABLE_IN_USE = "the host uses this table; choose another, such as 7640"


class ProviderSpec(Model):
    # A provider's part of a VxNet, and what follows from it for the choice of addresses and MACs.

    ASSIGNS_ADDRESSES: ClassVar[bool] = False
    """The address and the MAC come with a NIC, which the controller makes and moves."""
    CHOOSES_NIC: ClassVar[tuple[str, ...]] = ()
    """The keys whose edit means nothing for a link that a pod already has."""
    VIA_NODE: ClassVar[bool] = False
    """The pod's link ends at its node, which forwards for it. So it needs no side link."""
    MIGRATES: ClassVar[bool] = False
    """Two nodes can each have a link with the claim's MAC, of which one is down."""

    @property
    def keeps_mac(self) -> bool:
        """The link has a MAC of its own, so only addresses follow the pod."""
        return False

    @property
    def uplink(self) -> object:
        """What names its links on a node. None if the network keeps its wires apart itself."""
        return None

    @property
    def external_id(self) -> str:
        return ""

    def prefix_length(self, pool: IPPool) -> int:
        return pool.subnet.prefixlen

    def as_seen_by_pods(self, pool: IPPool) -> IPPool:
        """The pool with the gateway and the routes that a pod gets."""
        return pool

    def idle_field(self, pool: IPPool) -> str:
        """A field of the pool that can have no effect on this network."""
        return ""

    def problems(self, path: str) -> Iterator[Problem]:
        yield from ()


class Stacked(ProviderSpec):
    parent: str = ""
    """The host link that carries the pods' links."""
    parents: tuple[str, ...] = ()
    """In place of parent: each node uses the first of these that it has."""
    vlan: int | None = Field(default=None, ge=1, le=4094)
    """Put the pods on this VLAN of the parent. podnic makes its link if the host has none."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.parents or (self.parent,)

    @property
    def uplink(self) -> str:
        return ",".join(f"{name}.{self.vlan}" if self.vlan else name for name in self.names)

    def problems(self, path: str) -> Iterator[Problem]:
        if self.parent and self.parents:
            yield Problem(f"{path}.parents", "parent is set too; remove one of the two")
        elif not (self.parents or "parent" in self.model_fields_set):
            yield Problem(f"{path}.parent", "is missing; set it, or parents")
        elif not self.parents:
            yield from values.check(f"{path}.parent", values.parse_interface_name, self.parent)
        for index, name in enumerate(self.parents):
            yield from values.check(f"{path}.parents[{index}]", values.parse_interface_name, name)


class Macvlan(Stacked):
    MIGRATES = True


class Ipvlan(Stacked):
    @property
    def keeps_mac(self) -> bool:
        return True


class VF(Model):
    vlan: int | None = Field(default=None, ge=0, le=4094)
    """The VLAN that the card puts the function on, or 0 for none."""
    trust: bool | None = None
    """Whether the pod may change its MAC, and ask for all traffic."""
    spoof_check: bool | None = None
    """Whether the card drops frames from any MAC but the function's own."""


class DeviceMatch(Model):
    name: str | None = None
    """A shell pattern for the link's name, such as ens1f0v*."""
    driver: str | None = None
    """A shell pattern for the kernel driver, such as iavf."""
    pci_address: str | None = None
    """A shell pattern for the PCI address, such as 0000:3b:02.*."""
    mac: values.MACText | None = None
    """A shell pattern for the NIC's own MAC, in either letter case."""


class Device(ProviderSpec):
    match: DeviceMatch
    """Which host NICs pods may take. Every key that is given must match."""
    keep_mac: bool = Field(default=False, alias="keepMAC")
    """The NIC keeps its own MAC, and only addresses follow the pod."""
    vf: VF | None = None
    """Take only SR-IOV virtual functions, and set them so while a pod has them."""

    CHOOSES_NIC = ("match",)

    @property
    def keeps_mac(self) -> bool:
        return self.keep_mac

    @property
    def uplink(self) -> object:
        return self.match, self.vf.vlan if self.vf else None

    def problems(self, path: str) -> Iterator[Problem]:
        if not any(self.match.to_wire().values()):
            yield Problem(f"{path}.match", "set name, driver, pciAddress or mac")


class QingCloud(ProviderSpec):
    id: str
    """The cloud's id of the network, such as vxnet-abc123."""
    warm_nics: int = Field(default=0, alias="warmNICs", ge=0, le=63)
    """Spare NICs to keep attached, per node and pool."""

    ASSIGNS_ADDRESSES = True
    CHOOSES_NIC = ("warmNICs",)

    @property
    def external_id(self) -> str:
        return self.id

    def problems(self, path: str) -> Iterator[Problem]:
        if not self.id:
            yield Problem(f"{path}.id", "set the cloud's id, such as vxnet-abc123")


class Routed(ProviderSpec):
    table: int = Field(default=7640, ge=1, lt=1 << 30)
    """The kernel's routing table that the node's BGP speaker exports. Nothing else may use it."""

    VIA_NODE = True
    MIGRATES = True
    GATEWAYS: ClassVar[dict[int, str]] = {4: "169.254.76.1", 6: "fe80::1"}
    """The node's end of every pod's link has these."""

    @property
    def uplink(self) -> str:
        return "the node's routes"

    def prefix_length(self, pool: IPPool) -> int:
        return pool.subnet.max_prefixlen

    def as_seen_by_pods(self, pool: IPPool) -> IPPool:
        gateway = self.GATEWAYS[pool.family]
        wanted = (pool.spec.subnet, *(route.dst for route in pool.spec.routes))
        routes = tuple(Route(dst=each, gw=gateway) for each in wanted)
        return pool.with_spec(gateway=gateway, routes=routes)

    def idle_field(self, pool: IPPool) -> str:
        hops = (f"spec.routes[{n}].gw" for n, route in enumerate(pool.spec.routes) if route.gw)
        return "spec.gateway" if pool.spec.gateway else next(hops, "")

    def problems(self, path: str) -> Iterator[Problem]:
        if self.table in HOST_TABLES:
            yield Problem(f"{path}.table", TABLE_IN_USE)


class VxNetSpec(Model):
    macvlan: Macvlan | None = None
    """Give each pod a macvlan link on a host link."""
    ipvlan: Ipvlan | None = None
    """Give each pod an ipvlan link, which has the host link's MAC."""
    device: Device | None = None
    """Move a host NIC into each pod."""
    qingcloud: QingCloud | None = None
    """Give each pod a QingCloud NIC, which moves between VMs."""
    routed: Routed | None = None
    """Give each pod a veth to its node, which announces the address to the routers."""
    mtu: int | None = Field(default=None, ge=68, le=65535)
    """The MTU of the pods' links. By default that of the parent or NIC."""
    node_selector: NodeSelector | None = None
    """The nodes that are connected to this network. By default all."""
    wire: str | None = None
    """A name for the layer-2 network. VxNets with the same one never give out the same address."""


class VxNetStatus(Model):
    conditions: tuple[Condition, ...] = ()
    """Ready is False if the VxNet cannot be used, Reachable if no node reaches it."""
    cloud: CloudNetwork = CloudNetwork()
    """On a cloud VxNet, its limits and the addresses that others have taken."""
    nodes: int | None = None
    """How many nodes reach it."""
    same_wire: tuple[str, ...] = ()
    """The other VxNets that were found to be on this wire."""
    suspects: tuple[Suspect, ...] = ()
    """Addresses that are probed on the wire before their next use, through whichever pool."""


class VxNet(Resource):
    """One layer-2 network or one routed network, owned by no node."""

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

    @property
    def provider_spec(self) -> ProviderSpec:
        """A plain one if the VxNet names no provider that this release knows."""
        names = self._providers()
        spec: ProviderSpec = getattr(self.spec, names[0]) if names else ProviderSpec()
        return spec

    @property
    def assigns_addresses(self) -> bool:
        return self.provider_spec.ASSIGNS_ADDRESSES

    @property
    def link_settings(self) -> dict[str, Any]:
        """What the provider makes a link from, such as its parent."""
        own = self.provider_spec
        kept = {key: value for key, value in own.to_wire().items() if key not in own.CHOOSES_NIC}
        return {"provider": self.provider, **kept}

    def _providers(self) -> list[ProviderName]:
        return [name for name in PROVIDER_NAMES if getattr(self.spec, name) is not None]

    def problems(self) -> list[Problem]:
        return list(self._problems())

    def _problems(self) -> Iterator[Problem]:
        spec = self.spec
        yield from values.check("metadata.name", values.parse_short_name, self.name)
        if len(self._providers()) != 1:
            yield Problem("spec", EXACTLY_ONE)
        for name in self._providers():
            yield from getattr(spec, name).problems(f"spec.{name}")
        if spec.node_selector:
            yield from spec.node_selector.problems("spec.nodeSelector")
