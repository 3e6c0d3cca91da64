"""What stands between a valid plan and an address, found without allocating anything."""

from collections.abc import Iterable, Iterator, Sequence

from podnic.cli.explain.report import Fact
from podnic.cli.views import times, usage
from podnic.ipam.selection.plans import Plan, Source
from podnic.model.base import Condition, now
from podnic.model.lifecycle import resting
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.readiness import RESTART_NEEDED, STRANDED
from podnic.store.protocol import Store

_LABELS = {STRANDED: "Stranded", RESTART_NEEDED: "Restart"}


def reported(conditions: Iterable[Condition]) -> Iterator[Fact]:
    for condition in conditions:
        if condition.status == "False":
            yield _LABELS.get(condition.reason, "Waiting"), condition.message or condition.reason


def shortage(store: Store, plan: Plan, claim: NICClaim) -> str:
    """Empty if some VxNet of the plan has an address left in every family."""
    others = [
        each
        for each in store.list(Allocation)
        if not (each.spec.claim and each.spec.claim.key == claim.key)
        and not resting.may_return_to(each, claim.reference, resting.workload_of(claim))
    ]
    lacks = [
        next(filter(None, (_lack(sources, others) for sources in option.families)), "")
        for option in plan.options
    ]
    return lacks[0] if all(lacks) else ""


def on_node(store: Store, plan: Plan, name: str) -> str:
    """Empty if the node's daemon says that it has a NIC on some VxNet of the plan."""
    node = store.get(NICNode, name)
    if node is None:
        return f"no podnic daemon has reported from node {name}; start it, then run `podnic doctor`"
    if why := times.why_down(node):
        return why
    vxnets = [option.vxnet.name for option in plan.options]
    reaches = [reach for vxnet in vxnets if (reach := node.reach(vxnet))]
    if not reaches:
        return f"node {name} does not reach VxNet {', '.join(vxnets)}; run `podnic doctor` there"
    if all(reach.free_nics == 0 for reach in reaches):
        return f"node {name} has no free NIC on VxNet {reaches[0].name}; use another node"
    return ""


def has_lapsed(node: NICNode, term: int) -> bool:
    seconds = node.status.lease_seconds
    return term != node.status.term or 0 < seconds < node.silence(now())


def _lack(sources: Sequence[Source], allocations: Sequence[Allocation]) -> str:
    taken = {(each.spec.vxnet, each.spec.address): each for each in allocations}
    pools = [source.pool for source in sources if source.address is None]
    if any(each.free for each in usage.count(pools, allocations, ()).values()):
        return ""
    rivals = [taken.get((s.pool.spec.vxnet, str(s.address))) for s in sources if s.address]
    if not all(rivals):
        return ""
    if rivals and (rival := rivals[0]):
        address = rival.spec.address
        state = "rests under its pool's reuseDelay" if rival.is_resting else "is taken"
        return f"{address} {state}; choose another, or see `podnic explain {address}`"
    return (
        f"pool {', '.join(pool.name for pool in pools)} is full; widen it, "
        "or delete retained claims that `podnic get claims -A` shows"
    )
