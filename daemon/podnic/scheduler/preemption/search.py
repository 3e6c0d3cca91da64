"""Choosing the node, and with it the victims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from podnic.model.kube.pod import Pod
from podnic.runtime.deadline import Deadline
from podnic.scheduler.fit.constraints import Constraint
from podnic.scheduler.preemption.candidates import NO_COST, Candidates, Cost
from podnic.scheduler.preemption.trial import GaveUp, Trial

_PATIENCE = (8, 4096)
"""Dead ends per node: few while any node may be easy, then enough for all subsets of 12 pods."""
_SOLUTIONS_COMPARED = 16

Prospects = Mapping[str, Sequence[Constraint]]
"""The nodes that evictions might open to the pod, each with its constraints."""


@dataclass(frozen=True)
class Solution:
    node: str
    victims: Sequence[Pod]
    """Empty if the pod fits as it is."""

    @property
    def cost(self) -> Cost:
        priorities = (victim.spec.priority for victim in self.victims)
        return Cost(max(priorities, default=NO_COST.top_priority), len(self.victims))


def find_victims(
    prospects: Prospects, candidates: Candidates, deadline: Deadline
) -> Solution | None:
    """With one victim fewer, the pod would fit on no node. Raises GaveUp."""
    best = _cheapest(prospects, candidates, deadline, fewer_than=len(candidates.by_uid) + 1)
    # The victims are minimal for their node, but a part of them may do for another.
    while best and len(best.victims) > 1:
        victims = candidates.only(victim.uid for victim in best.victims)
        smaller = _cheapest(prospects, victims, deadline, fewer_than=len(best.victims))
        if smaller is None:
            break
        best = smaller
    return best


def _cheapest(
    prospects: Prospects, candidates: Candidates, deadline: Deadline, fewer_than: int
) -> Solution | None:
    open_nodes = [each for each in _ranked(prospects, candidates) if each[0].victims < fewer_than]
    for patience in _PATIENCE:
        found: list[Solution] = []
        undecided = []
        for least, node in open_nodes:
            if len(found) == _SOLUTIONS_COMPARED or any(each.cost <= least for each in found):
                break
            try:
                uids = Trial(prospects[node], candidates).solve(patience, deadline)
            except GaveUp:
                undecided.append((least, node))
                if deadline.over:
                    break
            else:
                if uids is not None and len(uids) < fewer_than:
                    found.append(Solution(node, [candidates.by_uid[uid].pod for uid in uids]))
        if found or not undecided:
            return min(found, key=lambda each: each.cost, default=None)
        open_nodes = undecided
    raise GaveUp


def _ranked(prospects: Prospects, candidates: Candidates) -> list[tuple[Cost, str]]:
    """Nodes by a lower bound on their cost, and of nodes with the same constraints only one."""
    ranked = []
    distinct = {tuple(prospects[node]): node for node in sorted(prospects, reverse=True)}
    for constraints, node in distinct.items():
        costs = [cost for each in constraints if (cost := candidates.least_cost(each))]
        if len(costs) == len(constraints):
            top_priority = max(each.top_priority for each in [NO_COST, *costs])
            victims = max(each.victims for each in [NO_COST, *costs])
            ranked.append((Cost(top_priority, victims), node))
    return sorted(ranked)
