"""Which VxNets are one layer-2 network under several names, and which might be."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from podnic.model.base import Condition, set_condition
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import IP, Network

SHARES_WIRE = "SharesWire"
SUBNETS_OVERLAP = "SubnetsOverlap"


class Wire(NamedTuple):
    """What one VxNet has to do with the others."""

    same: tuple[str, ...] = ()
    """Those that are known to be on its wire."""
    unknown: tuple[str, ...] = ()
    """Those whose subnets overlap its own, and that may or may not be on its wire."""
    overlaps: tuple[Network, ...] = ()
    """The overlapping subnets of those."""

    def is_in_doubt(self, addresses: Iterable[IP]) -> bool:
        return any(address in subnet for address in addresses for subnet in self.overlaps)

    @property
    def sharing(self) -> str:
        return f"it is one wire with VxNet {', '.join(self.same)}, so no address is given on both"

    @property
    def doubt(self) -> str:
        return (
            f"subnet {', '.join(map(str, self.overlaps))} is also on VxNet "
            f"{', '.join(self.unknown)}, which may be the same wire, so every ADD probes first"
        )

    def set_in(self, conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
        """Each condition is there only while it holds."""
        for kind, holds, reason, message in (
            (SHARES_WIRE, self.same, "SameWire", self.sharing),
            (SUBNETS_OVERLAP, self.unknown, "WireUnknown", f"{self.doubt}; {SETTLE_DOUBT}"),
        ):
            if holds:
                conditions = set_condition(conditions, kind, True, reason, message)
            else:
                conditions = tuple(each for each in conditions if each.type != kind)
        return conditions


SETTLE_DOUBT = "give the VxNets the same spec.wire if they are one network, or different ones"


def wire_of(
    vxnet: VxNet,
    vxnets: Iterable[VxNet],
    subnets: Mapping[str, Sequence[Network]],
    reaches: Iterable[Iterable[Reach]] = (),
) -> Wire:
    """`subnets` has those of each VxNet's pools, and `reaches` what each node has found."""
    if vxnet.provider_spec.uplink is None:
        return Wire()
    others = {
        each.name: each for each in vxnets if each.name != vxnet.name and each.provider_spec.uplink
    }
    links = [{each.name: each.link for each in reach} for reach in reaches]
    members = [vxnet]
    for member in members:
        joined = [name for name, each in others.items() if _are_joined(member, each, links)]
        members += [others.pop(name) for name in joined]
    declared = any(each.spec.wire for each in members)
    own = subnets.get(vxnet.name, ())
    overlaps = [
        (name, theirs)
        for name, other in sorted(others.items())
        if not (declared and other.spec.wire)
        for theirs in subnets.get(name, ())
        if any(theirs.overlaps(each) for each in own)
    ]
    return Wire(
        tuple(sorted(each.name for each in members[1:])),
        tuple(dict.fromkeys(name for name, _ in overlaps)),
        tuple(dict.fromkeys(subnet for _, subnet in overlaps)),
    )


def _are_joined(one: VxNet, other: VxNet, links: Sequence[Mapping[str, str]]) -> bool:
    """One link name on different nodes proves nothing: each rack may be a wire of its own."""
    if one.spec.wire and one.spec.wire == other.spec.wire:
        return True
    if one.provider_spec.VIA_NODE and other.provider_spec.VIA_NODE:
        return not (one.spec.wire and other.spec.wire)  # Routers join all racks.
    if other.name in one.status.same_wire or one.name in other.status.same_wire:
        return True
    ours, theirs = one.spec.node_selector, other.spec.node_selector
    if one.provider_spec.uplink == other.provider_spec.uplink and (
        ours is None or theirs is None or ours == theirs
    ):
        return True
    return any(
        (node[one.name] or one.provider_spec.uplink)
        == (node[other.name] or other.provider_spec.uplink)
        for node in links
        if one.name in node and other.name in node
    )
