"""The steps that only write to the store."""

import secrets

from podnic.controller.cloud.executor.tools import Tools
from podnic.controller.cloud.planner.ownership import is_unwanted
from podnic.controller.cloud.planner.steps import Chore, Give, Request, StoreStep, Warm
from podnic.controller.cloud.world import World
from podnic.controller.fencing import end_hold
from podnic.ipam.allocation import orphans
from podnic.ipam.claiming import cloud_nics
from podnic.ipam.claiming.user_claims import plan_ahead
from podnic.model.base import now
from podnic.model.errors import InvalidRequest, TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import FINALIZER, CloudNIC, CloudNICSpec, nic_name
from podnic.model.objects.vxnet import VxNet


def perform(tools: Tools, world: World, step: StoreStep) -> None:
    match step:
        case Request(claim):
            _request(tools, world, claim)
        case Give(nic, claim, node):
            _give(tools, nic, claim, node)
        case Warm(vxnet, pool, node):
            spec = CloudNICSpec(vxnet=vxnet.name, pools=(pool.name,), node=node, spare_since=now())
            name = nic_name(vxnet, secrets.token_hex())
            tools.write_cache.touch(name)
            tools.store.create(CloudNIC.named(name, spec))
        case Chore(verb, nic):
            _CHORES[verb](tools, nic)


def finish(tools: Tools, nic: CloudNIC) -> None:
    """For a deleted CloudNIC that has no NIC. If the second write is lost, rule 2 makes up."""
    others = tuple(each for each in nic.metadata.finalizers if each != FINALIZER)
    if others != nic.metadata.finalizers:
        tools.write_cache.swap(nic.with_metadata(finalizers=others))
        orphans.free_orphans_of(tools.store, nic.uid)


def redirect(tools: Tools, nic: CloudNIC, claim: NICClaim) -> CloudNIC:
    """Aim an evicted NIC at whoever waits for it, or it would go back once the hold has ended."""
    wanted = claim.status.wanted_by
    node = wanted.node if wanted else ""
    return nic if nic.spec.node == node else tools.write_cache.swap(nic.with_spec(node=node))


def _request(tools: Tools, world: World, claim: NICClaim) -> None:
    asked = _restored(world, claim) if claim.status.addresses else _ahead(tools, world, claim)
    fresh = asked and tools.store.get(NICClaim, claim.name, claim.namespace)
    if asked and fresh == claim:
        nic = cloud_nics.request(tools.store, *asked, name=claim.status.cloud_nic)
        tools.write_cache.touch(nic.name)


def _restored(world: World, claim: NICClaim) -> tuple[VxNet, CloudNICSpec]:
    """For a claim that has its address and no CloudNIC: after a restore, or a migration."""
    status = claim.status
    return world.vxnets[status.vxnet], CloudNICSpec(
        vxnet=status.vxnet,
        pools=status.pools[:1],
        ips=(str(claim.ips[0]),),
        adopt=status.mac if status.cloud_nic else None,
        node=status.holder.node if status.holder else "",
        claim=claim.reference,
    )


def _ahead(tools: Tools, world: World, claim: NICClaim) -> tuple[VxNet, CloudNICSpec] | None:
    try:
        # With a MAC it can only get a NIC that exists, whatever the pool has since excluded.
        plan = plan_ahead(tools.store, claim, world.catalog, restoring=bool(claim.spec.mac))
    except (InvalidRequest, TryAgain):
        return None  # The reconciler that binds other claims reports this one's fault too.
    option = plan.options[0]
    if option.vxnet.name not in world.vxnets:
        return None
    try:
        return option.vxnet, cloud_nics.desired_nic(claim, option, plan.mac, "")
    except InvalidRequest as error:
        tools.events.warning(claim, "InvalidRequest", str(error))
        return None


def _give(tools: Tools, nic: CloudNIC, claim: NICClaim, node: str) -> None:
    fresh = tools.store.get(NICClaim, claim.name, claim.namespace)
    owner = tools.fresh_claim(nic)
    if fresh is None or fresh.uid != claim.uid or (owner and owner.status.cloud_nic == nic.name):
        return
    waits = not fresh.status.cloud_nic and cloud_nics.heir_of(tools.store, nic) in ("", claim.uid)
    if waits or fresh.status.cloud_nic == nic.name:
        tools.write_cache.swap(nic.taken_by(claim.reference, node or nic.spec.node))


def _bind(tools: Tools, nic: CloudNIC) -> None:
    claim, mac = tools.fresh_claim(nic), nic.status.nic_id
    if claim is None or is_unwanted(nic, claim):
        return
    if not claim.status.addresses:
        tools.store.update_status(cloud_nics.bound_to(claim, nic))
    elif (claim.status.cloud_nic, claim.status.mac) != (nic.name, mac):
        tools.store.update_status(claim.with_status(cloud_nic=nic.name, mac=mac))
        if claim.status.cloud_nic:
            text = f"NIC {claim.status.mac} was lost; {mac} takes its place, with the same address"
            tools.warn_pods(claim, "NICReplaced", text)


def _release(tools: Tools, nic: CloudNIC) -> None:
    if is_unwanted(nic, tools.fresh_claim(nic)):
        pools = (nic.pool,) if nic.pool else ()
        spare = CloudNICSpec(vxnet=nic.spec.vxnet, pools=pools, node=nic.spec.node)
        spec = spare.replace(spare_since=now(), recheck=nic.spec.recheck)
        tools.write_cache.swap(nic.replace(spec=spec))


def _retire(tools: Tools, nic: CloudNIC) -> None:
    if FINALIZER not in nic.metadata.finalizers:
        nic = tools.write_cache.swap(
            nic.with_metadata(finalizers=(*nic.metadata.finalizers, FINALIZER))
        )
    tools.write_cache.touch(nic.name)
    # By version, or a daemon could take the spare in between.
    tools.store.delete(nic, same_version=True)


def _park(tools: Tools, nic: CloudNIC) -> None:
    tools.write_cache.swap(nic.with_spec(node=""))


def _fence(tools: Tools, nic: CloudNIC) -> None:
    """Rule 9: the claim, then the evidence afresh, then a swap on that claim's version."""
    claim = tools.fresh_claim(nic)
    if not (claim and claim.status.holder and tools.holder_is_gone(claim)):
        return
    if tools.store.get(CloudNIC, nic.name) == nic:
        redirect(tools, nic, claim)
        end_hold(tools.store, claim, "CloudDetached")
        text = f"the pod on node {claim.status.holder.node} is gone, and its NIC is detached"
        tools.events.normal(claim, "CloudDetached", text)


_CHORES = {
    "bind": _bind,
    "release": _release,
    "retire": _retire,
    "park": _park,
    "fence": _fence,
    "finish": finish,
}
