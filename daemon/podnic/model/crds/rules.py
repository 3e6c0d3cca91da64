"""What the API server refuses: the models' `problems` in CEL, and what must never change."""

from podnic.model.base import Model
from podnic.model.crds import cel
from podnic.model.crds.cel import Schema, checked, each, inside, rule, text, unchanged
from podnic.model.kube.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement
from podnic.model.objects.allocation import AllocationSpec
from podnic.model.objects.claim import NICClaim, NICClaimSpec, NICClaimStatus
from podnic.model.objects.cloud_nic import CloudNICSpec
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import NEEDS_LEASE, IPPool, IPPoolSpec, Range, Route
from podnic.model.objects.reservation import MAX_IPS, IPReservationSpec
from podnic.model.objects.route_counter import RouteCounter
from podnic.model.objects.vxnet import (
    EXACTLY_ONE,
    HOST_TABLES,
    PROVIDER_NAMES,
    TABLE_IN_USE,
    DeviceMatch,
    Ipvlan,
    Macvlan,
    QingCloud,
    Routed,
    VxNet,
    VxNetSpec,
)

MAX_RANGES = 1024
MAX_ROUTES = 256

_SHORT_NAME = rule("size(self.metadata.name) <= 63", "metadata.name is longer than 63; shorten it")
_SUBNET = "cidr(self.subnet.trim())"


def _router_inside(address: str) -> str:
    link_local = f"self.subnet.contains(':') && {address}.trim().matches('^(?i)fe[89ab].:')"
    same_family = f"{address}.contains(':') == self.subnet.contains(':')"
    on_link = f"self.?gatewayOnLink.orValue(false) && {same_family}"
    return f"{inside('self.subnet', address)} || ({link_local}) || ({on_link})"


def _ranges_inside(field: str) -> Schema:
    ends = f"{inside('self.subnet', 'r.startIP')} && {inside('self.subnet', 'r.endIP')}"
    return rule(
        f"!has(self.{field}) || self.{field}.all(r, {ends})",
        "a startIP or endIP is outside the subnet; use addresses inside it",
        f".{field}",
    )


def _providers(spec: str) -> str:
    return f"[{', '.join(f'has({spec}.{name})' for name in PROVIDER_NAMES)}]"


def _keeps_what_it_has(field: str, agrees: str) -> Schema:
    """An edit that a bound claim cannot follow would otherwise be ignored without a word."""
    return rule(
        f"!self.?spec.?{field}.hasValue() || size(self.?status.?addresses.orValue([])) == 0 || "
        f"(oldSelf.?spec.?{field}.hasValue() && self.spec.{field} == oldSelf.spec.{field}) || "
        f"({agrees})",
        "disagrees with what the claim has; to renumber, delete the claim",
        f".spec.{field}",
    )


def _same_address(index: str) -> str:
    """Whatever its prefix length, which follows the pool."""
    new, old = (f"{of}.status.addresses[{index}].split('/')[0]" for of in ("self", "oldSelf"))
    return f"{new} == {old}"


_ASKS_FOR_ITS_ADDRESSES = (
    "[true, false].all(six, !self.spec.ips.exists(i, i.contains(':') == six) || "
    "self.spec.ips.exists(i, i.contains(':') == six && self.status.addresses.exists(a, "
    "cidr(a).ip() == (isIP(i.trim()) ? ip(i.trim()) : cidr(i.trim()).ip()))))"
)

_POOL = checked(
    unchanged("vxnet", "create another pool on the other VxNet"),
    rule(
        "self.subnet.contains(':') == oldSelf.subnet.contains(':')",
        "cannot change its family; create another pool for the other family",
        ".subnet",
    ),
    rule(
        f"!isCIDR(self.subnet.trim()) || !({_SUBNET}.ip().isUnspecified() || "
        f"['224.0.0.0/4', '127.0.0.0/8', 'ff00::/8', '::1/128'].exists(n, "
        f"cidr(n).containsIP({_SUBNET}.ip()) && "
        f"cidr(n).prefixLength() <= {_SUBNET}.prefixLength()))",
        "is not a unicast subnet; use the underlay's",
        ".subnet",
    ),
    rule(
        f"!has(self.gateway) || {_router_inside('self.gateway')}",
        "is outside the subnet; use an address inside it, or set gatewayOnLink",
        ".gateway",
    ),
    _ranges_inside("ranges"),
    _ranges_inside("exclusions"),
    rule(
        f"!has(self.routes) || self.routes.all(r, !has(r.gw) || {_router_inside('r.gw')})",
        "a gw is outside the subnet; use an address inside it",
        ".routes",
    ),
    rule(
        "!has(self.routes) || self.routes.all(r, r.dst.contains(':') == self.subnet.contains(':'))",
        "a dst is not of the subnet's family; move it to a pool of its family",
        ".routes",
    ),
    rule("!self.?failover.orValue(false) || has(self.leaseSeconds)", NEEDS_LEASE, ".failover"),
    vxnet=cel.NAME,
    subnet=cel.NETWORK,
    gateway=cel.IP,
    ranges=each(MAX_RANGES),
    exclusions=each(MAX_RANGES),
    routes=each(MAX_ROUTES),
    namespaces=each(4096, cel.NAME),
    retain=cel.RETAIN,
    reuseDelay=cel.DURATION,
)

_VALUES = "size(self.?values.orValue([]))"
_REQUIREMENT = checked(
    rule(
        f"!(self.operator in ['In', 'NotIn']) || {_VALUES} > 0",
        "In and NotIn need at least one value",
        ".values",
    ),
    rule(
        f"!(self.operator in ['Exists', 'DoesNotExist']) || {_VALUES} == 0",
        "Exists and DoesNotExist take no values; remove them",
        ".values",
    ),
    rule(
        f"!(self.operator in ['Gt', 'Lt']) || "
        f"({_VALUES} == 1 && self.values[0].matches('^-?[0-9]+$'))",
        "Gt and Lt need exactly one integer",
        ".values",
    ),
    values={"items": text(253)},
)

_STACKED = checked(
    rule(
        "has(self.parent) != (size(self.?parents.orValue([])) > 0)",
        "set either parent or parents",
        ".parent",
    ),
    parent=cel.INTERFACE,
    parents=each(16, cel.INTERFACE),
)

CONSTRAINTS: dict[type[Model], Schema] = {
    VxNet: checked(_SHORT_NAME),
    VxNetSpec: checked(
        rule(
            f"{_providers('self')}.exists_one(p, p)",
            EXACTLY_ONE,
        ),
        rule(
            f"{_providers('self')} == {_providers('oldSelf')}",
            "the provider cannot change; create another VxNet",
        ),
    ),
    Macvlan: _STACKED,
    Ipvlan: _STACKED,
    Routed: checked(
        rule(f"!(self.?table.orValue(0) in {list(HOST_TABLES)})", TABLE_IN_USE, ".table")
    ),
    RouteCounter: checked(
        rule(
            "self.?spec.?value.orValue(0) >= oldSelf.?spec.?value.orValue(0)",
            "never falls",
            ".spec.value",
        )
    ),
    DeviceMatch: checked(
        rule(
            " || ".join(
                f"self.?{field.alias}.orValue('') != ''"
                for field in DeviceMatch.model_fields.values()
            ),
            "set name, driver, pciAddress or mac",
        )
    ),
    QingCloud: checked(
        unchanged("id", "create another VxNet"),
        id=text(253, rule("self != ''", "set the cloud's id, such as vxnet-abc123")),
    ),
    IPPool: checked(_SHORT_NAME),
    IPPoolSpec: _POOL,
    IPReservationSpec: checked(
        rule("size(self.ips) > 0", "list at least one address", ".ips"),
        pool=cel.NAME,
        ips=each(MAX_IPS, cel.HOST),
        namespace=cel.NAME,
    ),
    Range: checked(
        rule(cel.in_order("self.startIP", "self.endIP"), "startIP is after endIP; swap them"),
        startIP=cel.IP,
        endIP=cel.IP,
    ),
    Route: checked(dst=cel.NETWORK, gw=cel.IP),
    Requirement: _REQUIREMENT,
    LabelSelector: checked(matchExpressions=each(64)),
    NodeSelectorTerm: checked(matchExpressions=each(64), matchFields=each(64)),
    NodeSelector: checked(
        rule(
            "size(self.nodeSelectorTerms) > 0", "matches no node; add a term", ".nodeSelectorTerms"
        ),
        nodeSelectorTerms=each(64),
    ),
    NICClaim: checked(
        rule(
            "size(oldSelf.?status.?addresses.orValue([])) == 0 || "
            "(size(self.?status.?addresses.orValue([])) == size(oldSelf.status.addresses) && "
            f"{_same_address('0')} && {_same_address('size(oldSelf.status.addresses) - 1')})",
            "is written once; to renumber, delete the claim",
            ".status.addresses",
        ),
        rule(cel.never_falls("epoch"), "never falls", ".status.epoch"),
        _keeps_what_it_has("ips", _ASKS_FOR_ITS_ADDRESSES),
        _keeps_what_it_has(
            "mac",
            "has(self.status.mac) && "
            "self.spec.mac.trim().lowerAscii().replace('-', ':') == self.status.mac",
        ),
        _keeps_what_it_has(
            "pools",
            "size(self.spec.pools) == 0 || self.status.pools.exists(p, p in self.spec.pools)",
        ),
    ),
    NICClaimSpec: checked(
        pools=each(256, cel.NAME), ips=each(4096, cel.HOST), mac=cel.MAC, retain=cel.RETAIN
    ),
    NICClaimStatus: checked(addresses=each(2, text(64)), pools=each(2, text(63)), mac=text(32)),
    AllocationSpec: checked(
        unchanged("vxnet", "an Allocation is named after it"),
        unchanged("address", "an Allocation is named after it"),
        vxnet=text(63),
        address=text(64),
    ),
    NICNode: checked(rule(cel.never_falls("term"), "never falls", ".status.term")),
    CloudNICSpec: checked(unchanged("vxnet", "a NIC stays on its network"), vxnet=text(63)),
}
"""Additions to the schema of each model, wherever it appears."""
