"""Failures, remembered by what they apply to, so that a new claim does not mean a new attempt."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from podnic.controller.cloud.api.errors import CloudError, OverBudget

Scope = tuple[
    Literal["account", "budget", "audit", "network", "create", "pool", "attach", "detach", "nic"],
    str,
]
ACCOUNT: Scope = ("account", "")
AUDIT: Scope = ("audit", "")

_FIRST_SECONDS = 0.5
_FIRST_LASTING_SECONDS = 8.0
_LONGEST_URGENT_SECONDS = 120.0
_LONGEST_SECONDS = 900.0


def budget_scope(urgent: bool) -> Scope:
    return "budget", "urgent" if urgent else "housekeeping"


@dataclass(frozen=True)
class Backoff:
    error: CloudError
    at: float
    strikes: int

    def until(self, urgent: bool) -> float:
        if isinstance(self.error, OverBudget):
            return self.at + self.error.seconds
        first = _FIRST_LASTING_SECONDS if self.error.lasting else _FIRST_SECONDS
        longest = _LONGEST_URGENT_SECONDS if urgent else _LONGEST_SECONDS
        return self.at + min(first * 2.0 ** min(self.strikes - 1, 20), longest)


class Backoffs:
    """A backoff stays until a success clears it. It blocks only until its pause is over."""

    def __init__(self) -> None:
        self._by_scope: dict[Scope, Backoff] = {}

    def add(self, error: CloudError, now: float, *scopes: Scope) -> None:
        for scope in scopes:
            self._by_scope[scope] = Backoff(error, now, self.strikes(scope) + 1)

    def clear(self, *scopes: Scope) -> None:
        for scope in scopes:
            self._by_scope.pop(scope, None)

    def clear_all(self) -> None:
        self._by_scope.clear()

    def strikes(self, scope: Scope) -> int:
        return self._by_scope[scope].strikes if scope in self._by_scope else 0

    def error(self, scopes: Iterable[Scope]) -> CloudError | None:
        """The first that somebody must act on, or else the first."""
        errors = [self._by_scope[scope].error for scope in scopes if scope in self._by_scope]
        return min(errors, key=lambda error: not error.lasting, default=None)

    def block(self, scopes: Iterable[Scope], now: float, urgent: bool) -> bool:
        found = (self._by_scope.get(scope) for scope in scopes)
        return any(each and now < each.until(urgent) for each in found)

    def ends(self) -> list[float]:
        return [each.until(urgent) for each in self._by_scope.values() for urgent in (True, False)]
