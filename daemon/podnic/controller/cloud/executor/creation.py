"""Giving a CloudNIC its address and its NIC: a new one, or one that podnic made before."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from podnic.controller.cloud import timing
from podnic.controller.cloud.api.errors import CloudError, Effect
from podnic.controller.cloud.executor import audit, inquiry
from podnic.controller.cloud.executor.tools import Tools
from podnic.controller.cloud.planner import blockers, evidence
from podnic.controller.cloud.planner.steps import Call
from podnic.controller.cloud.world import World, cloud_id, nic_scope
from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.rivals import Exhausted
from podnic.ipam.selection.plans import Source
from podnic.model.base import now
from podnic.model.objects.cloud_network import NO_ADDRESS, TakenAddress
from podnic.model.objects.cloud_nic import CloudNIC, CloudNICStatus
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import parse_ip

_MOST_TAKEN = 256


def create(tools: Tools, world: World, call: Call) -> None:
    (nic,) = call.nics
    vxnet = world.vxnets[nic.spec.vxnet]
    if world.blocked(call.urgent, *call.scopes):
        return  # An earlier step of this round failed.
    if nic.spec.adopt and not nic.status.address and _try_adopting(tools, world, vxnet, nic):
        return
    if nic.status.address:
        _create(tools, world, vxnet, nic, nic.status)
    elif numbered := _allocate(tools, world, nic, nic.spec.ips, _avoided(world, vxnet, nic)):
        _create(tools, world, vxnet, nic, numbered)


def _create(tools: Tools, world: World, vxnet: VxNet, nic: CloudNIC, to: CloudNICStatus) -> None:
    nic_state = world.nic_state(nic)
    nic = tools.write_cache.announce(nic, phase="Creating", address=to.address, pool=to.pool)
    try:
        made = tools.cloud.create_nic(cloud_id(vxnet), nic.name, nic.ip)
    except CloudError as error:
        if error.effect is not Effect.NONE:
            nic_state.doubt(tools.clock())
            nic_state.maybe_created_until = tools.clock() + timing.SIGNATURE_LIFE
            raise
        nic = tools.write_cache.record(nic, nic.status.replace(phase="Pending"))
        if error.about_the_request and _explain(tools, world, vxnet, nic, error):
            return
        raise
    nic_state.doubt(tools.clock())
    nic_state.maybe_unlisted_until = tools.clock() + timing.UNLISTED
    nic_state.seen_address, nic_state.address_proven = made.private_ip or nic.ip, True
    world.memory.backoffs.clear(nic_scope(nic), ("create", vxnet.name), ("pool", nic.pool))
    tools.write_cache.record(nic, nic.status.replace(phase="Detached", nic_id=made.nic_id))
    # This success shows that the earlier refusals were about their addresses.
    _remember(tools, vxnet, set(world.survey(vxnet).refused) - {nic.ip})


def _explain(tools: Tools, world: World, vxnet: VxNet, nic: CloudNIC, error: CloudError) -> bool:
    """The code for a taken address is not documented, so a listing decides. True if it did."""
    survey, nic_state = world.survey(vxnet), world.nic_state(nic)
    listing = tools.cloud.describe_nics("vxnets", [cloud_id(vxnet)])
    audit.count_foreign(tools, world, [vxnet], listing)
    if evidence.find(nic, listing):
        inquiry.weigh(tools, world, nic, listing)
        return True
    visible = any(seen.private_ip == nic.ip for seen in listing)
    doubtful = error.lasting or error.not_found or tools.clock() < nic_state.maybe_created_until
    if not visible and (doubtful or world.room(vxnet) <= 0):
        return False
    claim = tools.fresh_claim(nic)
    if claim and claim.status.addresses:
        text = f"{nic.ip} is taken in the VPC; free it, or delete the claim ({error})"
        world.memory.backoffs.add(
            CloudError.finding(text, NO_ADDRESS), tools.clock(), nic_scope(nic)
        )
        return True
    survey.refused[nic.ip] = tools.clock(), error
    tools.events.warning(vxnet, "AddressTaken", f"skipping {nic.ip}: {error}")
    if visible:
        _remember(tools, vxnet, {nic.ip})
    _give_back(tools, nic)
    return visible


def _give_back(tools: Tools, nic: CloudNIC) -> None:
    """The status first: an address must never be listed without its Allocation."""
    tools.write_cache.record(nic, nic.status.replace(address="", pool=""))
    for allocation in orphans.owned_by(tools.store, nic.uid):
        tools.store.delete(allocation, same_version=True)


def _avoided(world: World, vxnet: VxNet, nic: CloudNIC) -> set[str]:
    """A fixed address is worth trying again sooner than one that is as good as any other."""
    survey = world.survey(vxnet)
    for address, (at, _) in list(survey.refused.items()):
        if world.now >= at + timing.SUSPICION:
            del survey.refused[address]
    claim = world.claim_of(nic)
    if claim and claim.status.addresses:
        return set()
    known = {*survey.refused, *(survey.foreign or ())}
    if survey.seen:
        known.add(survey.seen.router.manager_ip)
    return (known if nic.spec.ips else known | {each.address for each in _taken(vxnet)}) - {""}


def _allocate(
    tools: Tools, world: World, nic: CloudNIC, fixed: Sequence[str], avoid: Collection[str]
) -> CloudNICStatus | None:
    """The status with an address, which is not stored yet. None if there is none to be had."""
    pools = blockers.usable_pools(world, nic)
    ips = [parse_ip(each) for each in fixed]
    sources = [Source(pool, ip) for ip in ips for pool in pools if ip in pool.subnet]
    owned = orphans.owned_by(tools.store, nic.uid)
    # After a restore, a migration or a preemption, the claim itself may own the address.
    for allocation in orphans.owned_by(tools.store, nic.spec.claim.uid) if nic.spec.claim else ():
        if allocation.spec.vxnet == nic.spec.vxnet and not allocation.is_mac:
            owned.append(tools.store.update(allocation.owned_by(nic.reference)))
    try:
        found = tools.allocator(nic.spec.node).allocate(
            nic.reference,
            sources if fixed else [Source(world.catalog.offered(pool)) for pool in pools],
            owned=owned,
            avoid=set(map(parse_ip, avoid)),
        )
    except Exhausted as error:
        _starve(tools, world, nic, str(error))
        return None
    for surplus in (each for each in owned if each.name != found.name):
        tools.store.delete(surplus, same_version=True)
    pool = next((each for each in pools if each.name == found.spec.pool), pools[0])
    address = f"{found.spec.address}/{pool.subnet.prefixlen}"
    return nic.status.replace(address=address, pool=pool.name)


def _starve(tools: Tools, world: World, nic: CloudNIC, text: str) -> None:
    refused = world.survey(world.vxnets[nic.spec.vxnet]).refused
    causes = [error for ip, (_, error) in refused.items() if ip in nic.spec.ips or not nic.spec.ips]
    error = CloudError.finding(f"{text} ({causes[-1]})" if causes else text, NO_ADDRESS)
    world.memory.backoffs.add(error, tools.clock(), nic_scope(nic))
    if nic.spare and not world.blocked(False, ("pool", nic.pool)):
        world.memory.backoffs.add(error, tools.clock(), ("pool", nic.pool))


def _try_adopting(tools: Tools, world: World, vxnet: VxNet, nic: CloudNIC) -> bool:
    """False if a new NIC should be made instead: the claim has its address, and needs one."""
    assert nic.spec.adopt
    seen = next(iter(inquiry.describe_ids(tools, [nic.spec.adopt])), None)
    claim, refusal = world.claim_of(nic), evidence.why_not_adopt(world, vxnet, nic, seen)
    if seen is None and claim and claim.status.addresses:
        return False
    if seen is None or refusal:
        text = f"NIC {nic.spec.adopt} {refusal}; correct or remove the claim's spec.mac"
        error = CloudError.finding(text, "CannotAdopt")
        world.memory.backoffs.add(error, tools.clock(), nic_scope(nic))
    elif numbered := _allocate(tools, world, nic, [seen.private_ip], ()):
        if seen.nic_name != nic.name:
            tools.cloud.modify_nic(seen.nic_id, nic.name)
        world.nic_state(nic).doubt(tools.clock())
        world.memory.backoffs.clear(nic_scope(nic))
        (world.survey(vxnet).foreign or set()).discard(seen.private_ip)
        tools.write_cache.record(nic, evidence.as_seen(world, numbered, seen) or nic.status)
    return True


def _taken(vxnet: VxNet) -> list[TakenAddress]:
    oldest = now() - timedelta(seconds=timing.TAKEN)
    return [each for each in vxnet.status.cloud.taken if each.since > oldest]


def _remember(tools: Tools, vxnet: VxNet, addresses: set[str]) -> None:
    if not addresses - {each.address for each in _taken(vxnet)}:
        return
    if fresh := tools.store.get(VxNet, vxnet.name):
        kept = [each for each in _taken(fresh) if each.address not in addresses]
        taken = [*kept, *(TakenAddress(address=each, since=now()) for each in sorted(addresses))]
        cloud = fresh.status.cloud.replace(taken=tuple(taken[-_MOST_TAKEN:]))
        tools.store.update_status(fresh.with_status(cloud=cloud))
