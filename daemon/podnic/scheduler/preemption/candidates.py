"""Who may be evicted for a pod, and what that can do about each constraint."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from podnic.model.base import Key
from podnic.model.kube.placement import DisruptionBudget
from podnic.model.kube.pod import Pod
from podnic.scheduler.fit.constraints import Constraint, Tally


@dataclass(frozen=True)
class Candidate:
    pod: Pod
    budget: Key | None
    """The disruption budget that its eviction draws on."""


@dataclass(frozen=True, order=True)
class Cost:
    """Compared as the stock scheduler does: the most important victim first."""

    top_priority: int
    victims: int


NO_COST = Cost(top_priority=-(2**31) - 1, victims=0)


class Candidates:
    def __init__(self, by_uid: Mapping[str, Candidate], allowed: Mapping[Key, int]) -> None:
        self.by_uid = by_uid
        self.allowed = allowed
        self._helpers: dict[Constraint, list[str]] = {}
        self._least_costs: dict[Constraint, Cost | None] = {}

    @classmethod
    def among(
        cls, pods: Iterable[Pod], preemptor: Pod, budgets: Sequence[DisruptionBudget]
    ) -> "Candidates":
        by_namespace = defaultdict(list)
        for budget in budgets:
            by_namespace[budget.namespace].append(budget)
        by_uid = {}
        for pod in pods:
            is_static = pod.controller is not None and pod.controller.kind == "Node"
            if pod.spec.priority >= preemptor.spec.priority or pod.deleting or is_static:
                continue
            covering = [
                budget
                for budget in by_namespace[pod.namespace]
                if budget.spec.selector and budget.spec.selector.matches(pod.metadata.labels)
            ]
            # The Eviction API refuses any pod that two budgets cover.
            if len(covering) <= 1 and all(budget.allowed > 0 for budget in covering):
                by_uid[pod.uid] = Candidate(pod, covering[0].key if covering else None)
        return cls(by_uid, {budget.key: budget.allowed for budget in budgets})

    def only(self, uids: Iterable[str]) -> "Candidates":
        return Candidates({uid: self.by_uid[uid] for uid in uids}, self.allowed)

    def priority(self, uid: str) -> int:
        return self.by_uid[uid].pod.spec.priority

    def helpers(self, constraint: Constraint) -> list[str]:
        """Best victim first: the least important, then the most useful, then the youngest."""

        def order(uid: str) -> tuple[int, int, float, str]:
            pod = self.by_uid[uid].pod
            created = pod.metadata.creation_timestamp
            age = -created.timestamp() if created else 0
            return pod.spec.priority, -constraint.effect(uid)[1], age, pod.metadata.name

        if constraint not in self._helpers:
            evictable = (uid for uid in constraint.helpers if uid in self.by_uid)
            self._helpers[constraint] = sorted(evictable, key=order)
        return self._helpers[constraint]

    def least_cost(self, constraint: Constraint) -> Cost | None:
        """A lower bound for clearing this constraint alone. None if it cannot be done."""
        if constraint not in self._least_costs:
            self._least_costs[constraint] = self._least_cost(constraint)
        return self._least_costs[constraint]

    def _least_cost(self, constraint: Constraint) -> Cost | None:
        if not constraint.blocks(Tally()):
            return NO_COST
        helpers = self.helpers(constraint)
        heaviest = sorted(helpers, key=lambda uid: -constraint.effect(uid)[1])
        fewest = _enough(constraint, self._within_budgets(heaviest))
        if not fewest:
            return None
        return Cost(self.priority(_enough(constraint, helpers)[-1]), len(fewest))

    def _within_budgets(self, uids: Iterable[str]) -> Iterable[str]:
        spent: Counter[Key | None] = Counter()
        for uid in uids:
            budget = self.by_uid[uid].budget
            spent[budget] += 1
            if budget is None or spent[budget] <= self.allowed[budget]:
                yield uid


def _enough(constraint: Constraint, uids: Iterable[str]) -> list[str]:
    """The first pods, as many as clear the constraint. Empty if all of them do not."""
    left, taken = Tally(), []
    for uid in uids:
        domain, weight = constraint.effect(uid)
        left[domain] += weight
        taken.append(uid)
        if not constraint.blocks(left):
            return taken
    return []
