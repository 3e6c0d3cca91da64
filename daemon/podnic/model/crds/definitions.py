"""One CustomResourceDefinition per kind, with what kubectl shows of it."""

from dataclasses import dataclass
from typing import NamedTuple

from podnic.model.base import API_VERSION, GROUP, Resource
from podnic.model.crds.cel import Schema
from podnic.model.crds.schemas import schema_of
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.hold_log import HoldLog
from podnic.model.objects.kinds import DERIVED_KINDS, KINDS
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.peer_slice import PeerSlice
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.route_counter import RouteCounter
from podnic.model.objects.vxnet import VxNet


class Column(NamedTuple):
    name: str
    path: str
    type: str = "string"
    wide: bool = False


@dataclass(frozen=True)
class Presentation:
    short_names: tuple[str, ...]
    columns: tuple[Column, ...]
    selectable: tuple[str, ...] = ()


_READY = Column("Ready", '.status.conditions[?(@.type=="Ready")].status')
_REASON = Column("Reason", '.status.conditions[?(@.type=="Ready")].reason', wide=True)
_AGE = Column("Age", ".metadata.creationTimestamp", "date")

_PRESENTATIONS: dict[type[Resource], Presentation] = {
    VxNet: Presentation(
        ("vxn",),
        (
            Column("Parent", ".spec.macvlan.parent"),
            Column("Device", ".spec.device.match"),
            Column("Cloud", ".spec.qingcloud.id"),
            Column("Nodes", ".status.nodes", "integer"),
            Column("MTU", ".spec.mtu", "integer", wide=True),
            _READY,
            _REASON,
        ),
    ),
    IPPool: Presentation(
        ("nicpool", "nicpools"),
        (
            Column("VxNet", ".spec.vxnet"),
            Column("Subnet", ".spec.subnet"),
            Column("Total", ".status.total", "integer"),
            Column("Used", ".status.used", "integer"),
            Column("Retained", ".status.retained", "integer"),
            Column("Reserved", ".status.reserved", "integer"),
            Column("Resting", ".status.resting", "integer"),
            Column("Gateway", ".spec.gateway", wide=True),
            Column("Default", ".spec.default", "boolean", wide=True),
            _READY,
            _REASON,
        ),
        selectable=(".spec.vxnet",),
    ),
    IPReservation: Presentation(
        ("ipres",),
        (
            Column("Pool", ".spec.pool"),
            Column("First", ".spec.ips[0]"),
            Column("For", ".spec.namespace"),
            Column("In-Use", ".status.inUse", "integer"),
            _READY,
            _REASON,
            Column("Note", ".spec.note", wide=True),
        ),
    ),
    HoldLog: Presentation((), (Column("Node", ".spec.node"),)),
    NICClaim: Presentation(
        ("nic", "nics"),
        (
            Column("Addresses", ".status.addresses[0]"),  # A list would be printed as JSON.
            Column("IPv6", ".status.addresses[1]"),
            Column("MAC", ".status.mac"),
            Column("Node", ".status.holder.node"),
            Column("Pod", ".status.holder.pod"),
            Column("Phase", ".status.phase"),
            Column("Retain", ".spec.retain", wide=True),
            Column("Pools", ".status.pools[0]", wide=True),
            Column("Wanted-By", ".status.wantedBy.pod", wide=True),
            _REASON,
        ),
        selectable=(
            *(".status.holder.node", ".status.move.node", ".status.vxnet"),
            ".status.standby.holder.node",
        ),
    ),
    Allocation: Presentation(
        ("alloc", "allocs"),
        (
            Column("Address", ".spec.address"),
            Column("Pool", ".spec.pool"),
            Column("Namespace", ".spec.claim.namespace"),
            Column("Claim", ".spec.claim.name"),
            Column("CloudNIC", ".spec.cloudNIC.name", wide=True),
            Column("Next", ".spec.next.name", wide=True),
        ),
        selectable=(".spec.vxnet", ".spec.address", ".spec.pool"),
    ),
    NICNode: Presentation(
        ("nicn",),
        (
            Column("Heartbeat", ".status.heartbeat", "date"),
            Column("Term", ".status.term", "integer"),
            Column("Instance", ".spec.instanceID"),
            Column("VxNets", ".status.vxnets", wide=True),
        ),
    ),
    CloudNIC: Presentation(
        ("cnic", "cnics"),
        (
            Column("VxNet", ".spec.vxnet"),
            Column("Address", ".status.address"),
            Column("NIC", ".status.nicID"),
            Column("Phase", ".status.phase"),
            Column("Node", ".status.node"),
            Column("Claim", ".spec.claim.name"),
            Column("Wanted-On", ".spec.node", wide=True),
            _REASON,
        ),
        selectable=(".spec.node", ".status.node", ".spec.vxnet"),
    ),
    RouteCounter: Presentation((), (Column("Value", ".spec.value", "integer"),)),
    PeerSlice: Presentation(("peers",), (Column("Selects", ".spec.selects"),)),
}


def definitions() -> list[Schema]:
    return [_definition(kind, _PRESENTATIONS[kind]) for kind in (*KINDS, *DERIVED_KINDS)]


def _definition(kind: type[Resource], presentation: Presentation) -> Schema:
    version: Schema = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [_column(each) for each in (*presentation.columns, _AGE)],
        "schema": {"openAPIV3Schema": schema_of(kind)},
    }
    if "status" in kind.model_fields:
        version["subresources"] = {"status": {}}
    if presentation.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in presentation.selectable]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind.NAMESPACED else "Cluster",
            "names": {
                "kind": kind.KIND,
                "plural": kind.PLURAL,
                "singular": kind.KIND.lower(),
                "shortNames": list(presentation.short_names),
                "categories": ["podnic"],
            },
            "versions": [version],
        },
    }


def _column(column: Column) -> Schema:
    priority = {"priority": 1} if column.wide else {}
    return {"name": column.name, "type": column.type, "jsonPath": column.path, **priority}
