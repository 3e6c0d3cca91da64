"""What to conclude from a Describe, which may lag behind a write or catch a job half done."""

from collections.abc import Sequence
from ipaddress import IPv4Address

from podnic.controller.cloud.api.replies import SeenNIC
from podnic.controller.cloud.planner import blockers
from podnic.controller.cloud.world import World, cloud_id
from podnic.model.objects.cloud_nic import NAME_PREFIX, CloudNIC, CloudNICStatus
from podnic.model.objects.vxnet import VxNet


def find(nic: CloudNIC, listing: Sequence[SeenNIC]) -> SeenNIC | None:
    """By id, or by name and address after a lost reply. Never a primary or another cluster's."""
    for seen in listing:
        if nic.status.nic_id:
            given_away = seen.nic_name != nic.name and seen.nic_name.startswith(NAME_PREFIX)
            just_adopted = nic.spec.adopt == seen.nic_id
            is_it = seen.nic_id == nic.status.nic_id and (just_adopted or not given_away)
        else:
            is_it = (seen.nic_name, seen.private_ip) == (nic.name, nic.ip)
        if is_it and not seen.primary:
            return seen
    return None


def as_seen(world: World, status: CloudNICStatus, seen: SeenNIC | None) -> CloudNICStatus | None:
    """The status that this sighting stands for, or None for one in the middle of a job."""
    nowhere = status.replace(node="", instance_id="", job="")
    if seen is None:
        return nowhere.replace(phase="Pending", nic_id="")
    if seen.detached:
        return nowhere.replace(phase="Detached", nic_id=seen.nic_id)
    if not seen.attached:
        return None
    stayed = seen.instance_id == status.instance_id and status.node
    node = status.node if stayed else world.node_of(seen.instance_id)
    return nowhere.replace(
        phase="Attached", nic_id=seen.nic_id, node=node, instance_id=seen.instance_id
    )


def conclude(
    status: CloudNICStatus, sighted: CloudNICStatus | None, *, in_doubt: bool, missed_before: bool
) -> CloudNICStatus | None:
    """The status to store, or None to look again.

    What the last write should have led to is believed at once, and anything else only once that
    write can no longer be hidden.
    """
    if sighted is None:
        return None
    still_there = sighted.phase == "Attached" and sighted.instance_id == status.instance_id
    expected = {
        "Pending": True,
        "Creating": sighted.phase != "Pending",
        "Attaching": still_there,
        "Attached": still_there,
        "Detaching": sighted.phase == "Detached",
        "Detached": sighted.phase == "Detached",
    }[status.phase]
    if expected:
        return sighted
    if in_doubt or (status.nic_id and not sighted.nic_id and not missed_before):
        return None
    return status if status.phase == "Detaching" and still_there else sighted


def why_not_adopt(world: World, vxnet: VxNet, nic: CloudNIC, seen: SeenNIC | None) -> str:
    """Why the NIC that a claim names by its MAC cannot be used. Empty if it can."""
    if seen is None or seen.vxnet_id != cloud_id(vxnet):
        return f"is not on {cloud_id(vxnet)}, and QingCloud chooses the MAC of a new NIC"
    if seen.primary or not seen.nic_name.startswith(NAME_PREFIX):
        return "was not made by podnic"
    if any(other.status.nic_id == seen.nic_id for other in world.nics):
        return "belongs to another CloudNIC"
    if not seen.detached and not (seen.attached and world.node_of(seen.instance_id)):
        return f"is in use on {seen.instance_id}, which is no node of this cluster"
    subnets = (pool.subnet for pool in blockers.usable_pools(world, nic))
    in_subnet = seen.private_ip and any(IPv4Address(seen.private_ip) in each for each in subnets)
    if not in_subnet or (nic.spec.ips and seen.private_ip not in nic.spec.ips):
        return f"has address {seen.private_ip or 'none'}"
    return ""
