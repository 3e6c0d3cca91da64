"""How long a claim outlives its pod."""

import re
from datetime import timedelta
from typing import Annotated

from podnic.model.values import canonical

NEVER = "never"
WORKLOAD = "workload"
ALWAYS = "always"

WORKLOAD_GRACE = timedelta(hours=24)

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"([0-9]{1,6})([dhms])")
_DURATION = re.compile(rf"({_PART.pattern}){{1,4}}")


def idle_time(retain: str) -> timedelta | None:
    """The duration that a `retain` value stands for, or None for a keyword."""
    if not _DURATION.fullmatch(retain):
        return None
    seconds = sum(int(count) * _UNIT_SECONDS[unit] for count, unit in _PART.findall(retain))
    return timedelta(seconds=seconds)


def parse_retain(text: str) -> str:
    retain = text.strip().lower()
    if retain not in (NEVER, WORKLOAD, ALWAYS) and not idle_time(retain):
        raise ValueError(
            f"{text!r} is not a retention; use never, workload, always, "
            "or an idle time such as 30m, 12h or 7d"
        )
    return retain


def parse_duration(text: str) -> str:
    duration = text.strip().lower()
    if idle_time(duration) is None:
        raise ValueError(f"{text!r} is not a duration; write one like 90s, 30m, 1h30m or 7d")
    return duration


DurationText = Annotated[str, canonical(parse_duration)]
RetainText = Annotated[str, canonical(parse_retain)]
