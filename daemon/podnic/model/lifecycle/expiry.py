"""When an unheld claim's retention ends.

Retention counts time that a leading controller has watched pass on its monotonic clock, so no
wall clock can cut it short. An annotation carries the count from one leader to the next.
"""

import re
from dataclasses import dataclass
from datetime import datetime

from podnic.model.base import GROUP
from podnic.model.lifecycle import retention
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim

ELAPSED = f"{GROUP}/retention-elapsed"

ADD_GRACE_SECONDS = 120.0
"""Longer than an ADD takes by default. One that is still at work loses a swap and starts again."""

_ELAPSED = re.compile(r"([0-9]{1,12})s since (\S+)")


@dataclass(frozen=True)
class Countdown:
    seconds: float
    since: datetime | None
    """Tells this stretch of idleness from the next. It is never compared with a clock."""

    @property
    def checkpoint_seconds(self) -> float:
        """How often to record progress, which is also the most that a change of leader adds."""
        return min(max(self.seconds / 4, 60), 3600)

    def recorded_on(self, claim: NICClaim) -> int:
        match = _ELAPSED.fullmatch(claim.metadata.annotations.get(ELAPSED, ""))
        return int(match[1]) if match and match[2] == self._stamp else 0

    def record_on(self, claim: NICClaim, elapsed: float) -> NICClaim:
        note = {ELAPSED: f"{int(elapsed)}s since {self._stamp}"}
        return claim.with_metadata(annotations=claim.metadata.annotations | note)

    @property
    def _stamp(self) -> str:
        return self.since.isoformat() if self.since else "creation"


def is_idle(claim: NICClaim) -> bool:
    """Only then does retention run."""
    status = claim.status
    return not (status.holder or status.standby or status.wanted_by or claim.deleting)


def awaits_first_pod(claim: NICClaim) -> bool:
    """Whether an ADD made this unretained claim, and has not taken it yet."""
    return not claim.retained and _is_on_demand(claim) and claim.status.epoch == 0


def countdown(claim: NICClaim) -> Countdown | None:
    """How long an idle claim is kept. None for as long as it stays as it is."""
    status = claim.status
    if claim.retain == retention.WORKLOAD:
        grace = retention.WORKLOAD_GRACE.total_seconds()
        return Countdown(grace, status.orphaned_since) if status.orphaned_since else None
    idle_time = retention.idle_time(claim.retain)
    if claim.retained and not idle_time:
        return None  # Also for a value that makes no sense: nothing is freed on a guess.
    seconds = idle_time.total_seconds() if idle_time else 0.0
    if status.epoch > 0:
        return Countdown(seconds, status.idle_since)
    if _is_on_demand(claim):
        return Countdown(max(seconds, ADD_GRACE_SECONDS), claim.metadata.creation_timestamp)
    return None  # A user made it ahead, and its first pod is still to come.


def _is_on_demand(claim: NICClaim) -> bool:
    return ON_DEMAND_LABEL in claim.metadata.labels
