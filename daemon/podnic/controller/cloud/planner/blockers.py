"""What stands in the way of a VxNet, a pool or a NIC, in words for its condition."""

from podnic.controller.cloud.api.errors import CloudError
from podnic.controller.cloud.backoff import ACCOUNT, Scope, budget_scope
from podnic.controller.cloud.world import (
    World,
    cloud_id,
    is_doomed,
    is_in_use,
    is_urgent,
    network_scope,
    nic_scope,
)
from podnic.ipam.claiming.cloud_nics import ipv6_refusal
from podnic.model.objects.cloud_network import NICS_PER_VXNET, NO_ADDRESS
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import parse_network

_finding = CloudError.finding


def is_checked(world: World, vxnet: VxNet) -> bool:
    return world.survey(vxnet).seen is not None


def of_vxnet(world: World, vxnet: VxNet) -> CloudError | None:
    """A passing fault counts only until the first answer: it would make the condition flap."""
    error = world.memory.backoffs.error([ACCOUNT, network_scope(vxnet)])
    return error if error and (error.lasting or not is_checked(world, vxnet)) else None


def of_pool(world: World, pool: IPPool) -> CloudError | None:
    """Only how the pool differs from the cloud. For a valid pool on a cloud VxNet."""
    vxnet = world.vxnets[pool.spec.vxnet]
    seen = world.survey(vxnet).seen
    if pool.family != 4:
        return _finding(ipv6_refusal(pool), "IPv6NotSupported")
    if seen is None:
        return None
    subnet, gateway = seen.router.ip_network, seen.router.manager_ip
    said = f"pool {pool.name} disagrees with QingCloud's {cloud_id(vxnet)}"
    if pool.subnet != parse_network(subnet):
        return _finding(f"{said}; set spec.subnet to {subnet}", "SubnetMismatch")
    if gateway and pool.spec.gateway not in (None, gateway):
        return _finding(f"{said}; set spec.gateway to {gateway}", "GatewayMismatch")
    return None


def usable_pools(world: World, nic: CloudNIC) -> list[IPPool]:
    return [world.pools[name] for name in nic.spec.pools if not _of_source(world, nic, name)]


def before_creating(world: World, nic: CloudNIC) -> CloudError | None:
    vxnet = world.vxnets.get(nic.spec.vxnet)
    if vxnet is None:
        return _finding(f"{nic.spec.vxnet} is not a valid qingcloud VxNet; correct it", "NoVxNet")
    if not is_checked(world, vxnet):
        return of_vxnet(world, vxnet) or _finding(f"{cloud_id(vxnet)} has not been checked yet")
    if not usable_pools(world, nic):
        return _of_source(world, nic, nic.pool)
    if not nic.spec.adopt and world.room(vxnet) <= 0:
        text = f"{cloud_id(vxnet)} has all its {NICS_PER_VXNET} NICs; use another VxNet"
        return _finding(text) if _help_is_coming(world, nic) else _finding(text, NO_ADDRESS)
    return None


def before_moving(world: World, nic: CloudNIC) -> CloudError | None:
    """For a NIC that exists and is not where it should be."""
    status, target = nic.status, world.target(nic)
    if target and target not in world.instances:
        return _finding(
            f"node {target} has no instance id; pass --instance-id to its daemon, or set its "
            "annotation node.beta.kubernetes.io/instance-id",
            "NoInstanceID",
        )
    if status.phase == "Attached" and world.paused(nic):
        return _finding(f"pool {nic.pool} is paused; set its spec.paused to false", "Paused")
    in_use = is_in_use(nic, world.claim_of(nic)) and not world.evicting(nic)
    if status.phase == "Attached" and in_use:
        text = f"NIC {status.nic_id} was attached to {status.instance_id} behind podnic's back"
        return _finding(f"{text}; delete the pod that had it", "Displaced")
    if (
        target
        and status.phase == "Detached"
        and len(world.occupants(target)) >= world.slots(target)
    ):
        return _finding(f"node {target} has no free NIC slot; end a pod there, or use another node")
    return None


def of_nic(world: World, nic: CloudNIC) -> CloudError | None:
    status, backoffs = nic.status, world.memory.backoffs
    own: list[Scope] = [nic_scope(nic), ACCOUNT]
    if world.blocked(is_urgent(nic), budget_scope(is_urgent(nic))):
        own.append(budget_scope(is_urgent(nic)))
    if status.nic_id:
        if world.in_place(nic) and not is_doomed(nic):
            wrong = _wrong_address(world, nic)
            return (backoffs.error(own) or wrong) if wrong else None
        return before_moving(world, nic) or backoffs.error(own)
    if is_superfluous(world, nic):
        return None
    error = status.phase == "Pending" and before_creating(world, nic)
    error = error or backoffs.error([*own, ("create", nic.spec.vxnet)])
    return _finding(str(error)) if error and _has_spare(world, nic) else error


def is_superfluous(world: World, nic: CloudNIC) -> bool:
    """Another CloudNIC is further along for the same claim."""
    return not nic.status.address and bool(nic.spec.claim and nic.spec.claim.uid in world.served)


def _of_source(world: World, nic: CloudNIC, name: str) -> CloudError | None:
    pool = world.pools.get(name)
    if pool is None or pool.spec.vxnet != nic.spec.vxnet or pool.problems():
        return _finding(f"pool {name} is missing or invalid; correct it", "NoPool")
    if pool.spec.paused and not nic.spec.adopt:
        return _finding(f"pool {name} is paused; set its spec.paused to false", "Paused")
    return of_pool(world, pool)


def _wrong_address(world: World, nic: CloudNIC) -> CloudError | None:
    seen = world.nic_state(nic).seen_address
    if seen in (None, nic.ip):
        return None
    text = f"NIC {nic.status.nic_id} has address {seen or 'none'} in the cloud, not {nic.ip}"
    return _finding(f"{text}; podnic changes it back once no pod has the NIC", "WrongAddress")


def _has_spare(world: World, nic: CloudNIC) -> bool:
    """A spare will be handed to this claim, so that its pod should go on waiting."""
    return is_urgent(nic) and any(each.spare and each.satisfies(nic.spec) for each in world.nics)


def _help_is_coming(world: World, nic: CloudNIC) -> bool:
    others = (each for each in world.nics if each.spec.vxnet == nic.spec.vxnet)
    return is_urgent(nic) and any(each.status.nic_id and not each.spec.claim for each in others)
