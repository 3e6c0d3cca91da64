"""Telling users and daemons what the controller has found: conditions, events and limits."""

from collections import Counter
from contextlib import suppress

from podnic.controller.cloud.api.errors import CloudError
from podnic.controller.cloud.executor.tools import Tools
from podnic.controller.cloud.planner import blockers
from podnic.controller.cloud.world import World, is_doomed
from podnic.model.base import Condition, set_condition
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_network import CLOUD_READY, NICS_PER_VM, WAITING, NodeSlots, blocker
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.model.objects.readiness import READY
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Conflict

Conditions = tuple[Condition, ...]


def publish(tools: Tools, world: World) -> None:
    """A write that loses a race is left to the next round, which the winner's write brings on."""
    for vxnet in world.vxnets.values():
        with suppress(Conflict):
            _of_vxnet(tools, world, vxnet)
    for pool in world.pools.values():
        with suppress(Conflict):
            _of_pool(tools, world, pool)
    errors: dict[str, CloudError | None] = {}
    for nic in world.nics:
        error = blockers.of_nic(world, nic)
        if nic.spec.claim:
            errors[nic.spec.claim.uid] = errors.get(nic.spec.claim.uid) or error
        with suppress(Conflict):
            _of_nic(tools, nic, error)
    for uid in errors.keys() & world.claims.keys():
        with suppress(Conflict):
            _of_claim(tools, world.claims[uid], errors[uid])


def _with(conditions: Conditions, type: str, error: CloudError | None) -> Conditions:
    if error:
        return set_condition(conditions, type, False, error.reason, str(error))
    return set_condition(conditions, type, True, READY)


def _of_vxnet(tools: Tools, world: World, vxnet: VxNet) -> None:
    error = blockers.of_vxnet(world, vxnet)
    if error is None and not blockers.is_checked(world, vxnet):
        return
    status = vxnet.status.replace(conditions=_with(vxnet.status.conditions, CLOUD_READY, error))
    if world.survey(vxnet).foreign is not None:
        held = Counter(c.status.vxnet for c in world.claims.values() if c.status.holder)
        free = max(0, min(world.capacity(vxnet) - held[vxnet.name], NICS_PER_VM - 1))
        slots = (NodeSlots(node=node, slots=world.slots(node)) for node in sorted(world.instances))
        nodes = tuple(each for each in slots if each.slots < NICS_PER_VM - 1)
        status = status.replace(cloud=status.cloud.replace(free_nics=free, nodes=nodes))
    if status.to_wire() != vxnet.status.to_wire():
        tools.store.update_status(vxnet.replace(status=status))
        if error:
            tools.events.warning(vxnet, error.reason, str(error))


def _of_pool(tools: Tools, world: World, pool: IPPool) -> None:
    vxnet = world.vxnets.get(pool.spec.vxnet)
    if vxnet is None:
        conditions = tuple(each for each in pool.status.conditions if each.type != CLOUD_READY)
    elif pool.problems():
        return
    elif (error := blockers.of_pool(world, pool)) or blockers.is_checked(world, vxnet):
        conditions = _with(pool.status.conditions, CLOUD_READY, error)
    else:
        return
    if conditions != pool.status.conditions:
        tools.store.update_status(pool.with_status(conditions=conditions))


def _of_nic(tools: Tools, nic: CloudNIC, error: CloudError | None) -> None:
    conditions = nic.status.conditions
    if not error and (not nic.status.nic_id or is_doomed(nic)) and not conditions:
        return
    changed = _with(conditions, READY, error) if error or nic.status.nic_id else ()
    if changed != conditions:
        tools.write_cache.announce(nic, conditions=changed)
        if error and error.reason != WAITING:
            tools.events.warning(nic, error.reason, str(error))


def _of_claim(tools: Tools, claim: NICClaim, error: CloudError | None) -> None:
    """A claim has the condition only while it is False, which spares each ADD a write."""
    conditions = claim.status.conditions
    if error:
        conditions = _with(conditions, CLOUD_READY, error)
        if error.lasting or error.code or claim.status.holder:
            reason = "WaitingForNIC" if error.reason == WAITING else error.reason
            tools.warn_pods(claim, reason, str(error))
    elif blocker(conditions):
        conditions = tuple(each for each in conditions if each.type != CLOUD_READY)
    if conditions != claim.status.conditions:
        tools.store.update_status(claim.with_status(conditions=conditions))
