"""The conditions of pools, VxNets and claims."""

from collections.abc import Sequence
from typing import NamedTuple

from podnic.model.base import Condition, Resource, find_condition, set_condition, without_condition
from podnic.model.hints import DEFAULT_STORE, pasteable
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_network import WAITING, blocker
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import MIN_IPV6_MTU

READY = "Ready"
STRANDED = "Stranded"
"""Why a claim is not Ready after an edit that left no room for its addresses."""
UP_TO_DATE = "UpToDate"
RESTART_NEEDED = "RestartNeeded"
"""A condition that only appears as False, and its reason: a running pod predates an edit."""

_PROBLEMS_SHOWN = 5


class Readiness(NamedTuple):
    reason: str = READY
    message: str = ""
    is_fault: bool = False
    """Whether somebody must mend it, as opposed to having asked for it."""

    @property
    def ready(self) -> bool:
        return self.reason == READY

    def set_in(self, conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
        return set_condition(conditions, READY, self.ready, self.reason, self.message)


def of_spec(item: Resource) -> Readiness:
    problems = [str(problem) for problem in item.problems()]
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"and {len(problems) - _PROBLEMS_SHOWN} more"]
    return Readiness("InvalidSpec", "; ".join(problems), True) if problems else Readiness()


def of_vxnet(vxnet: VxNet) -> Readiness:
    if vxnet.deleting:
        return Readiness("Deleting", "it goes once nothing uses it; delete its pools and claims")
    own = of_spec(vxnet)
    return _of_cloud(vxnet.status.conditions) if own.ready else own


def of_pool(pool: IPPool, vxnet: VxNet | None) -> Readiness:
    name = pool.spec.vxnet
    if pool.deleting:
        return Readiness("Deleting", "it goes once no address is in use; delete its claims")
    if not (own := of_spec(pool)).ready:
        return own
    if vxnet is None:
        message = f"spec.vxnet: there is no VxNet {name}; create it, or name another"
        return Readiness("VxNetNotFound", message, True)
    if problem := mtu_problem(pool, vxnet):
        return Readiness("MTUTooSmall", f"{problem}; raise it", True)
    if problem := delay_problem(pool, vxnet):
        return Readiness("InvalidSpec", f"{problem}; remove it", True)
    if not (cloud := _of_cloud(pool.status.conditions)).ready:
        return cloud
    if not (theirs := of_vxnet(vxnet)).ready:
        message = f"VxNet {name} is not ready ({theirs.reason}): {theirs.message}"
        return Readiness("VxNetNotReady", message, theirs.is_fault)
    if pool.spec.paused:
        return Readiness("Paused", "no new addresses or holds; set spec.paused to false to resume")
    return Readiness()


def with_reach(vxnet: VxNet, nodes: Sequence[NICNode]) -> VxNet:
    """With the count of the nodes that reach it. The two conditions appear only as False."""
    count = sum(node.reach(vxnet.name) is not None for node in nodes)
    faults = [
        (f"on node {node.name}, {each.message}", each.by_mtu)
        for node in sorted(nodes, key=lambda node: node.name)
        for each in node.status.unreachable
        if each.name == vxnet.name
    ]
    too_large = [message for message, by_mtu in faults if by_mtu]
    why = faults[0][0] if faults else "no node with a daemon matches its nodeSelector"
    conditions = vxnet.status.conditions
    for kind, reason, message in (
        ("MTUFits", "MTUTooLarge", too_large and f"{len(too_large)} nodes fail: {too_large[0]}"),
        ("Reachable", "NoNodes", not count and f"no node reaches it: {why}"),
    ):
        if message:
            conditions = set_condition(conditions, kind, False, reason, message)
        else:
            conditions = without_condition(conditions, kind)
    return vxnet.with_status(nodes=count, conditions=conditions)


def mtu_problem(pool: IPPool, vxnet: VxNet) -> str:
    """Only for a valid pool."""
    if pool.family == 4 or (vxnet.spec.mtu or MIN_IPV6_MTU) >= MIN_IPV6_MTU:
        return ""
    return (
        f"pool {pool.name} is IPv6, which needs an MTU of {MIN_IPV6_MTU}, and spec.mtu of VxNet "
        f"{vxnet.name} is {vxnet.spec.mtu}"
    )


def delay_problem(pool: IPPool, vxnet: VxNet) -> str:
    if field := vxnet.provider_spec.idle_field(pool):
        return (
            f"{field} of pool {pool.name} means nothing on VxNet {vxnet.name}, where a pod's node "
            "is its gateway"
        )
    if not (pool.spec.reuse_delay and vxnet.assigns_addresses):
        return ""
    return (
        f"spec.reuseDelay of pool {pool.name} cannot hold on VxNet {vxnet.name}, where addresses "
        "stay with the cloud's NICs"
    )


def stranded(claim: NICClaim) -> str:
    """Why the claim is marked as stranded, if it is."""
    return next((each.message for each in claim.status.conditions if each.reason == STRANDED), "")


def with_left_behind(
    conditions: tuple[Condition, ...], claims: Sequence[NICClaim], store: str = DEFAULT_STORE
) -> tuple[Condition, ...]:
    """A pool's conditions, with a summary of those of its claims that an edit has left behind."""
    unusable = list(filter(stranded, claims))
    outdated = [claim for claim in claims if find_condition(claim.status.conditions, UP_TO_DATE)]
    parts = [
        f"{what}: {len(found)}, such as {min(claim.key for claim in found)}"
        for what, found in (("stranded claims", unusable), ("pods to restart", outdated))
        if found
    ]
    if not parts:
        return without_condition(conditions, UP_TO_DATE)
    reason = "ClaimsStranded" if unusable else RESTART_NEEDED
    message = "; ".join([*parts, "`podnic get claims -A -o wide` has each one's fix"])
    return set_condition(conditions, UP_TO_DATE, False, reason, pasteable(message, store))


def _of_cloud(conditions: tuple[Condition, ...]) -> Readiness:
    found = blocker(conditions)
    return Readiness(found.reason, found.message, found.reason != WAITING) if found else Readiness()
