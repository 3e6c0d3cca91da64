"""Keeping enough spare NICs on each node, and making idle NICs give way to pods."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from podnic.controller.cloud import timing
from podnic.controller.cloud.backoff import ACCOUNT
from podnic.controller.cloud.planner import blockers
from podnic.controller.cloud.planner.steps import Chore, Give, StoreStep, Warm
from podnic.controller.cloud.world import World, is_doomed, nic_scope
from podnic.model.objects.cloud_network import NO_ADDRESS
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.model.values import parse_ip


def plan(world: World) -> Iterator[StoreStep]:
    spares = [nic for nic in world.nics if nic.spare and not world.paused(nic)]
    spares.sort(key=lambda nic: (world.nic_state(nic).spare_since or 0.0, nic.name))
    yield from _serve_requests(world, spares)
    for node in {world.target(nic) for nic in world.nics if nic.spec.claim} - {""}:
        yield from _free_slots(world, node, spares)
    yield from _trim(world, spares)
    yield from _refill(world)


def warm_count(world: World, pool: IPPool, node: str) -> int:
    vxnet, nic_node = world.vxnets.get(pool.spec.vxnet), world.nic_nodes.get(node)
    if not (vxnet and vxnet.spec.qingcloud and nic_node and nic_node.reach(vxnet.name)):
        return 0
    if pool.deleting or vxnet.deleting or node not in world.instances:
        return 0
    if world.nodes is not None:
        known, selector = world.nodes.get(node), pool.spec.node_selector
        if known is None or known.out_of_service:
            return 0
        if selector and not selector.matches(node, known.metadata.labels):
            return 0
    return vxnet.spec.qingcloud.warm_nics


def _serve_requests(world: World, spares: list[CloudNIC]) -> Iterator[StoreStep]:
    """Hand a spare, wherever it is, to a claim that cannot have a new NIC. Uses up `spares`."""
    freed = Counter(nic.spec.vxnet for nic in world.nics if is_doomed(nic))
    for nic in world.nics:
        claim, vxnet = world.claim_of(nic), world.vxnets.get(nic.spec.vxnet)
        if not (claim and vxnet) or nic.status.phase != "Pending":
            continue
        no_room = world.room(vxnet) <= 0
        stuck = no_room or nic.spec.ips or nic.spec.adopt or _is_starved(world, nic)
        fitting = next((spare for spare in spares if spare.satisfies(nic.spec)), None)
        other = next((s for s in spares if s.spec.vxnet == vxnet.name and s.status.nic_id), None)
        if stuck and fitting and claim.uid not in world.served:
            spares.remove(fitting)
            yield Give(fitting, claim, nic.spec.node)
        elif no_room and freed[vxnet.name]:
            freed[vxnet.name] -= 1
        elif no_room and other:
            spares.remove(other)
            yield Chore("retire", other)


def _is_starved(world: World, nic: CloudNIC) -> bool:
    """It has no address, or the account can have no more NICs."""
    error = world.memory.backoffs.error([nic_scope(nic), ("create", nic.spec.vxnet)])
    return error is not None and error.lasting


def _free_slots(world: World, node: str, spares: list[CloudNIC]) -> Iterator[StoreStep]:
    """Spares go first, then the NICs of claims that have been idle longest."""
    wanted = [nic for nic in world.nics if world.target(nic) == node]
    excess = max(0, len(wanted) - world.slots(node))
    leaving = sorted((nic for nic in spares if nic.spec.node == node), key=lambda n: n.is_on(node))
    for nic in leaving[:excess]:
        spares.remove(nic)
        yield Chore("retire", nic)
    claims = [(nic, claim) for nic in wanted if (claim := world.claim_of(nic))]
    awaited = sum(bool(claim.status.holder) and nic.status.node != node for nic, claim in claims)
    idle = [
        (claim.status.idle_since.timestamp() if claim.status.idle_since else 0.0, nic.name, nic)
        for nic, claim in claims
        if nic.is_on(node) and not claim.status.holder and not world.paused(nic)
    ]
    for *_, nic in sorted(idle)[: max(0, min(awaited, excess - len(leaving)))]:
        yield Chore("park", nic)


def _trim(world: World, spares: list[CloudNIC]) -> Iterator[StoreStep]:
    groups: dict[tuple[str, str], list[CloudNIC]] = defaultdict(list)
    for nic in spares:
        if _is_useless(world, nic):
            yield Chore("retire", nic)
        else:
            groups[nic.spec.node, nic.pool].append(nic)
    for (node, pool), group in groups.items():
        group.sort(key=lambda nic: nic.status.phase != "Pending")
        surplus = group[: max(0, len(group) - warm_count(world, world.pools[pool], node))]
        waited = [world.now - (world.nic_state(nic).spare_since or 0.0) for nic in surplus]
        # Those that are nearly due go along, in the same calls.
        enough = timing.LINGER / 2 if max(waited, default=0) >= timing.LINGER else timing.LINGER
        for nic, seconds in zip(surplus, waited, strict=True):
            if seconds >= enough or nic.status.phase == "Pending":
                yield Chore("retire", nic)


def _is_useless(world: World, nic: CloudNIC) -> bool:
    pool, vxnet = world.pools.get(nic.pool), world.vxnets.get(nic.spec.vxnet)
    if pool is None or vxnet is None or pool.deleting:
        return True
    if nic.status.phase == "Pending":
        error = blockers.of_nic(world, nic)
        return error is not None and error.reason == NO_ADDRESS
    return not pool.problems() and parse_ip(nic.ip) not in pool.space


def _refill(world: World) -> Iterator[StoreStep]:
    have = Counter((nic.spec.node, nic.pool) for nic in world.nics if nic.spare)
    aimed = Counter(world.target(nic) for nic in world.nics)
    for vxnet in world.vxnets.values():
        scopes = [ACCOUNT, ("create", vxnet.name)]
        if world.survey(vxnet).foreign is None or world.blocked(False, *scopes):
            continue
        room = world.capacity(vxnet) - sum(nic.spec.vxnet == vxnet.name for nic in world.nics)
        for pool in world.pools.values():
            if pool.spec.vxnet != vxnet.name or not _can_supply(world, pool):
                continue
            for node in world.instances:
                lacking = warm_count(world, pool, node) - have[node, pool.name]
                for _ in range(min(lacking, room, world.slots(node) - aimed[node])):
                    room, aimed[node] = room - 1, aimed[node] + 1
                    yield Warm(vxnet, pool, node)


def _can_supply(world: World, pool: IPPool) -> bool:
    if pool.spec.paused or pool.problems() or world.blocked(False, ("pool", pool.name)):
        return False
    return blockers.of_pool(world, pool) is None
