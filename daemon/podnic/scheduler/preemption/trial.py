"""The search for victims that clear one node's constraints.

It is greedy: take the best helper of the first constraint that blocks, and repeat. That cannot
fail unless a budget runs out or an eviction breaks an affinity. Then it goes back on its last
choice, a bounded number of times, since the exact problem is NP-hard (it contains set cover).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from podnic.model.base import Key
from podnic.runtime.deadline import Deadline
from podnic.scheduler.fit.constraints import Constraint, Shortage, Tally
from podnic.scheduler.preemption.candidates import Candidates


class GaveUp(Exception):
    """There may be a solution, but patience or time ran out."""


@dataclass(frozen=True)
class _Choice:
    uid: str
    evicted: bool


class Trial:
    def __init__(self, constraints: Sequence[Constraint], candidates: Candidates) -> None:
        self._candidates = candidates
        # Scarce helpers first: whoever must leave this node may also free an address.
        ordered = sorted(constraints, key=lambda constraint: len(candidates.helpers(constraint)))
        self._tallies = {constraint: Tally() for constraint in ordered}
        self._victims: dict[str, None] = {}
        self._spent: Counter[Key] = Counter()
        self._choices: list[_Choice] = []
        self._decided: set[str] = set()
        self._next_helper: Counter[Constraint] = Counter()

    def solve(self, patience: int, deadline: Deadline) -> list[str] | None:
        """Victims of whom none can be spared, or None if there are none. Raises GaveUp."""
        if not self._evict_the_unavoidable():
            return None
        while constraint := self._blocker():
            if deadline.over or patience < 0:
                raise GaveUp
            if not self._choose(constraint):
                patience -= 1
                if not self._reconsider():
                    return None
        self._reprieve()
        return list(self._victims)

    def _blocker(self) -> Constraint | None:
        return next((each for each, left in self._tallies.items() if each.blocks(left)), None)

    def _evict_the_unavoidable(self) -> bool:
        for constraint in self._tallies:
            if not isinstance(constraint, Shortage):
                continue
            helpers = self._candidates.helpers(constraint)
            to_spare = sum(constraint.helpers[uid] for uid in helpers) - constraint.missing
            for uid in helpers:
                if constraint.helpers[uid] > to_spare and uid not in self._decided:
                    if not self._affordable(uid):
                        return False
                    self._decided.add(uid)
                    self._count(uid, +1)
        return True

    def _choose(self, constraint: Constraint) -> bool:
        """Evict the constraint's next helper. False at a dead end."""
        helpers = self._candidates.helpers(constraint)
        for position in range(self._next_helper[constraint], len(helpers)):
            uid = helpers[position]
            if uid not in self._decided and self._affordable(uid):
                self._next_helper[constraint] = position + 1
                self._choices.append(_Choice(uid, evicted=True))
                self._decided.add(uid)
                self._count(uid, +1)
                return True
        return False

    def _reconsider(self) -> bool:
        """Spare the last pod that was evicted by choice. False if there is none."""
        self._next_helper.clear()
        while self._choices:
            choice = self._choices.pop()
            if choice.evicted:
                self._count(choice.uid, -1)
                self._choices.append(_Choice(choice.uid, evicted=False))
                return True
            self._decided.remove(choice.uid)
        return False

    def _reprieve(self) -> None:
        """Put back whoever is not needed. One return can allow another, so repeat."""
        before = None
        while before != len(self._victims):
            before = len(self._victims)
            cheapest_first = sorted(self._victims, key=self._candidates.priority)
            for uid in reversed(cheapest_first):
                self._count(uid, -1)
                if self._blocker():
                    self._count(uid, +1)

    def _affordable(self, uid: str) -> bool:
        budget = self._candidates.by_uid[uid].budget
        return budget is None or self._spent[budget] < self._candidates.allowed[budget]

    def _count(self, uid: str, sign: int) -> None:
        if sign > 0:
            self._victims[uid] = None
        else:
            del self._victims[uid]
        if budget := self._candidates.by_uid[uid].budget:
            self._spent[budget] += sign
        for constraint, left in self._tallies.items():
            domain, weight = constraint.effect(uid)
            if weight:
                left[domain] += sign * weight
