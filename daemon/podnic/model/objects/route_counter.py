"""RouteCounter: what makes each holder's route to an address better than the last holder's."""

from datetime import UTC, datetime

from pydantic import Field

from podnic.model.base import Model, Resource
from podnic.model.values import IP

WORST_METRIC = (1 << 24) - 1
"""That of a block. FRR reads a metric's highest byte as something else."""
_LAST_VALUE = WORST_METRIC - (1 << 12)
_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
_BUCKETS, _MOST_AWAY = 1 << 12, 64
_STALE_MINUTES = 60
"""How long a router may be expected to keep a dead speaker's route."""


class RouteCounterSpec(Model):
    value: int = Field(default=0, ge=0)
    """Rises with each hold. It is at least the minutes since 2026, in case the object is lost."""
    away: dict[str, int] = Field(default_factory=dict)
    """Addresses that were held outside their block: until which minute that counts, or 0."""


class RouteCounter(Resource):
    """Ranks the holders of the routed addresses that end in the same 12 bits."""

    KIND = "RouteCounter"
    PLURAL = "routecounters"

    spec: RouteCounterSpec = RouteCounterSpec()
    """The count."""

    @property
    def metric(self) -> int:
        return WORST_METRIC - min(self.spec.value, _LAST_VALUE)

    def counted(self, ip: IP, at: datetime, *, is_away: bool) -> "RouteCounter":
        """For one more hold. A block's route would lose against a stale one of an absence."""
        minute = min(int((at - _EPOCH).total_seconds()) // 60, _LAST_VALUE // 2)
        away = {key: end for key, end in self.spec.away.items() if not 0 < end < minute}
        if is_away or str(ip) in away:
            end = away.pop(str(ip), 0)
            away[str(ip)] = 0 if is_away else end or minute + _STALE_MINUTES
        kept = dict(list(away.items())[-_MOST_AWAY:])
        return self.with_spec(value=max(self.spec.value + 1, minute), away=kept)


def counter_name(ip: IP) -> str:
    return f"{int(ip) % _BUCKETS:03x}"
