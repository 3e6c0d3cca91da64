"""What other pods put in a pod's way, as arithmetic on who has left.

Constraints are immutable and compare by identity: the nodes of one zone share the zone's, so that
whatever is learnt about it is learnt once.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol, Self

Tally = Counter[str]
"""For one constraint, the weight that has left each topology domain."""


class Constraint(Protocol):
    @property
    def reason(self) -> str:
        """What the pod needs, to follow "it needs"."""

    @property
    def helpers(self) -> Collection[str]:
        """The UIDs of the pods whose leaving can help."""

    def effect(self, uid: str) -> tuple[str, int]:
        """The domain and the weight that this pod's leaving adds to the tally."""

    def blocks(self, left: Tally) -> bool: ...


@dataclass(frozen=True, eq=False)
class Shortage:
    """Too little of something. Nobody's leaving makes it worse."""

    reason: str
    missing: int
    helpers: Mapping[str, int]
    """How much each pod gives back."""

    @classmethod
    def conflict(cls, reason: str, uids: Collection[str]) -> Self:
        """All of these pods must leave."""
        return cls(reason, len(uids), dict.fromkeys(uids, 1))

    def effect(self, uid: str) -> tuple[str, int]:
        return "", self.helpers.get(uid, 0)

    def blocks(self, left: Tally) -> bool:
        return left[""] < self.missing


@dataclass(frozen=True, eq=False)
class Skew:
    """A spread constraint in one domain. Leaving another domain can lower the floor."""

    reason: str
    domain: str
    allowed: int
    """How many more matching pods than the emptiest domain this one may have beforehand."""
    floor: int
    """The emptiest domain's count, before anybody leaves."""
    members: Mapping[str, Collection[str]]
    domain_of: Mapping[str, str]

    @property
    def helpers(self) -> Collection[str]:
        return self.members.get(self.domain, ())

    def effect(self, uid: str) -> tuple[str, int]:
        return self.domain_of.get(uid, self.domain), int(uid in self.domain_of)

    def blocks(self, left: Tally) -> bool:
        floor = min([self.floor, *(len(self.members[each]) - left[each] for each in left)])
        return len(self.helpers) - left[self.domain] - floor > self.allowed


@dataclass(frozen=True, eq=False)
class Company:
    """A pod affinity that holds in one domain, and must still hold afterwards."""

    reason: str
    nearby: Collection[str]
    everywhere: Collection[str]
    may_be_first: bool
    """A pod that matches its own terms may start anywhere once no other does."""

    @property
    def helpers(self) -> Collection[str]:
        return self.everywhere if self.may_be_first else ()

    def effect(self, uid: str) -> tuple[str, int]:
        return "nearby" if uid in self.nearby else "far", int(uid in self.everywhere)

    def blocks(self, left: Tally) -> bool:
        is_first = self.may_be_first and left.total() == len(self.everywhere)
        return left["nearby"] == len(self.nearby) and not is_first


def blocks_now(constraint: Constraint) -> bool:
    return constraint.blocks(Tally())
