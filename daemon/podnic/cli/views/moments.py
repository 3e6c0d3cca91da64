"""Times as people type them."""

import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from podnic.model.errors import InvalidRequest

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_UNIT = "s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?"
_AMOUNT = rf"(\d{{1,6}}(?:\.\d+)?) ?({_UNIT}) ?"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FORMS = "write 2026-03-04T15:00:00Z, 2026-03-04, yesterday, last tuesday, or 3h ago"
_DOUBTS = {
    r"\d{1,2}[-/.]\d{1,2}([-/.]\d{2,4})?( .*)?": "it could have the day or the month first",
    r"\d{1,2}(:\d\d){1,2} ?([ap]m|utc|z)?": "it names no day",
    r".*\d (?!utc$|gmt$|ago$|[ap]m$)[a-z]{2,4}t": "one such name stands for several time zones",
    r"\d+ ?(months?|years?|y|mo) ago": "months and years differ in length",
    f"({_AMOUNT})+": "it does not say ago",
}


class Period(NamedTuple):
    """A moment, or all of a day."""

    first: datetime
    last: datetime


def parse(text: str, present: datetime) -> Period:
    """Without a zone, a time is in this machine's, as with journalctl."""
    words = " ".join(text.lower().split())
    try:
        period = _read(words, present)
    except (ValueError, OverflowError):
        doubts = (why for form, why in _DOUBTS.items() if re.fullmatch(form, words))
        cause = f"is ambiguous: {why}" if (why := next(doubts, "")) else "is not a time"
        raise InvalidRequest(f"--at: {text!r} {cause}", fix=_FORMS) from None
    if period.first > present + timedelta(minutes=1):
        raise InvalidRequest(f"--at: {text!r} is in the future", fix="check its date and its zone")
    return period


def _read(words: str, present: datetime) -> Period:
    if words == "now":
        return Period(present, present)
    if re.fullmatch(f"({_AMOUNT})+ago", words):
        seconds = sum(float(n) * _SECONDS[unit[0]] for n, unit in re.findall(_AMOUNT, words))
        return Period(*[present - timedelta(seconds=seconds)] * 2)
    day, clock = _day_of(words.removeprefix("last "), present.astimezone().date())
    if not clock:
        return Period(*(datetime.combine(day, end).astimezone() for end in (time.min, time.max)))
    clock = re.sub(r" ?(utc|gmt|z)$", "+00:00", clock).replace(" ", "")
    moment = datetime.combine(day, time.fromisoformat(re.sub(r"^(\d:)", r"0\1", clock)))
    early, late = (moment.replace(fold=fold).astimezone() for fold in (0, 1))
    if early != late:
        raise InvalidRequest(
            f"--at: {words!r} is ambiguous: daylight saving time began or ended here then",
            fix=f"add the offset, {early:%z} or {late:%z}",
        )
    return Period(early, early)


def _day_of(words: str, today: date) -> tuple[date, str]:
    """The day, and the words after it."""
    first, _, rest = words.partition(" ")
    if first in ("today", "yesterday"):
        return today - timedelta(days=first == "yesterday"), rest
    if first in _WEEKDAYS:
        return today - timedelta(days=(today.weekday() - _WEEKDAYS.index(first) - 1) % 7 + 1), rest
    if not re.fullmatch(r"\d{4}-\d\d-\d\d([t ].+)?", words):
        raise ValueError(words)
    return date.fromisoformat(words[:10]), words[11:]
