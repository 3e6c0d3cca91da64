"""Comparing the cloud with the objects: the VxNet itself, other people's NICs, and strays."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from podnic.controller.cloud import timing
from podnic.controller.cloud.api.client import IDS_PER_REQUEST, PAGE
from podnic.controller.cloud.api.errors import CloudError
from podnic.controller.cloud.api.replies import SeenNIC
from podnic.controller.cloud.backoff import AUDIT
from podnic.controller.cloud.executor import inquiry
from podnic.controller.cloud.executor.tools import Tools
from podnic.controller.cloud.planner import blockers, evidence
from podnic.controller.cloud.planner.steps import Call
from podnic.controller.cloud.world import World, cloud_id
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC, cluster_prefix
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import parse_network
from podnic.store.protocol import Conflict, left_out


def check(tools: Tools, world: World, call: Call) -> None:
    vxnet = world.vxnets[call.subject]
    survey, id = world.survey(vxnet), cloud_id(vxnet)
    advice = (
        "create the VxNet again with the right spec.qingcloud.id, "
        "or correct the zone in the file given to --qingcloud-config"
    )
    try:
        survey.seen = seen = tools.cloud.describe_vxnet(id)
    except CloudError as error:
        if not error.about_the_request:
            raise
        raise CloudError.finding(f"{error}; {advice}", "UnknownVxNet") from None
    if seen is None:
        raise CloudError.finding(f"QingCloud has no VxNet {id}; {advice}", "UnknownVxNet")
    try:
        parse_network(seen.router.ip_network)
    except ValueError:
        survey.seen = None
        raise CloudError.finding(f"{id} has no subnet; join it to a VPC", "NotInVPC") from None
    survey.checked_at = tools.clock()
    world.memory.backoffs.clear(*call.scopes)


def audit(tools: Tools, world: World, call: Call) -> None:
    vxnets = [each for each in world.vxnets.values() if blockers.is_checked(world, each)]
    instances, memory = sorted(set(world.instances.values())), world.memory
    listing = tools.cloud.describe_nics("vxnets", sorted(set(map(cloud_id, vxnets))))
    count_foreign(tools, world, vxnets, listing)
    attached = _describe_vms(tools, instances)
    ours = {nic.status.nic_id for nic in world.nics}
    others = (seen for seen in attached if not seen.primary and seen.nic_id not in ours)
    memory.foreign_nics = Counter(seen.instance_id for seen in others)
    requests = (len(listing) + len(attached)) / PAGE + math.ceil(len(instances) / IDS_PER_REQUEST)
    memory.audited_at = tools.clock()
    memory.audit_at = memory.audited_at + max(
        timing.AUDIT, (requests + 1) * timing.AUDIT_PER_REQUEST
    )
    memory.backoffs.clear(AUDIT)
    listed = {vxnet.name for vxnet in vxnets}
    for nic in world.nics:
        if nic.spec.vxnet in listed and nic.status.address and not nic.status.job:
            with suppress(Conflict):
                inquiry.weigh(tools, world, nic, listing)
    _sweep(tools, world, vxnets, listing)


def count_foreign(
    tools: Tools, world: World, vxnets: Sequence[VxNet], listing: Sequence[SeenNIC]
) -> None:
    for vxnet in vxnets:
        names = {nic.name for nic in world.nics if nic.spec.vxnet == vxnet.name}
        ids = {nic.status.nic_id for nic in world.nics if nic.spec.vxnet == vxnet.name}
        world.survey(vxnet).foreign = {
            seen.private_ip
            for seen in listing
            if seen.vxnet_id == cloud_id(vxnet) and seen.nic_id not in ids
            if seen.nic_name not in names
        }


def _describe_vms(tools: Tools, instances: Sequence[str]) -> list[SeenNIC]:
    try:
        return tools.cloud.describe_nics("instances", instances)
    except CloudError as error:
        if not error.about_the_request:
            raise
        return []  # One of the VMs may no longer exist. A full one still refuses an attach.


def _sweep(tools: Tools, world: World, vxnets: Sequence[VxNet], listing: Sequence[SeenNIC]) -> None:
    """Delete the detached NICs that two audits found with this cluster's name and no object.

    One that is attached is only reported: after a restore, a pod that the store has forgotten
    may be using it.
    """
    accounted = {seen.nic_id for nic in world.nics if (seen := evidence.find(nic, listing))}
    strays = [
        (vxnet, seen)
        for vxnet in vxnets
        for seen in listing
        if seen.nic_name.startswith(cluster_prefix(vxnet))
        if not seen.primary and seen.nic_id not in accounted
    ]
    known, world.memory.strays = world.memory.strays, {seen.nic_id for _, seen in strays}
    paused = {pool.spec.vxnet for pool in world.pools.values() if pool.spec.paused}
    for vxnet, seen in strays:
        if seen.nic_id not in known or vxnet.name in paused or _is_spoken_for(tools, seen):
            continue
        if seen.detached:
            tools.cloud.delete_nics([seen.nic_id])
            tools.events.normal(
                vxnet, "StrayNIC", f"deleted NIC {seen.nic_id}, which had no object"
            )
        else:
            text = f"NIC {seen.nic_id} on {seen.instance_id} has no CloudNIC"
            tools.events.warning(vxnet, "StrayNIC", f"{text}; if no pod uses it, detach it")


def _is_spoken_for(tools: Tools, seen: SeenNIC) -> bool:
    nic = tools.store.get(CloudNIC, seen.nic_name)
    if nic and evidence.find(nic, [seen]):
        return True
    claims = tools.store.list(NICClaim)
    macs = (mac for claim in claims for mac in (claim.spec.mac, claim.status.mac))
    return seen.nic_id in macs or bool(left_out(claims))
