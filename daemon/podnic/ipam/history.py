"""Who had an address: writing ended holds in pages, reading them, and letting them expire."""

import logging
import secrets
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from podnic.model import values
from podnic.model.base import Resource, now
from podnic.model.objects import hold_log
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.hold_log import HoldEntry, HoldLog
from podnic.runtime import logs
from podnic.store.protocol import Selector, Store

log = logging.getLogger(__name__)

_LEAST_WEIGHT = 10
"""A page counts as at least this many holds, which also bounds the number of objects."""


class Limits(NamedTuple):
    seconds: float = 90 * 86400
    holds: int = 100_000

    @property
    def sweep_seconds(self) -> float:
        return min(self.seconds, 600)


class _Cover(Resource):
    """A page without its contents."""

    KIND = HoldLog.KIND
    PLURAL = HoldLog.PLURAL

    def number(self, label: str) -> int:
        text = self.metadata.labels.get(label, "")
        return int(text) if text.isdecimal() else 0

    @property
    def until(self) -> float:
        created = self.metadata.creation_timestamp
        return self.number(hold_log.UNTIL_LABEL) or (created.timestamp() if created else 0)


def tell(entry: HoldEntry) -> None:
    """One log line for the start of a hold, or for its end."""
    fields = {
        "addresses": entry.addresses,
        "mac": entry.mac,
        "pod": f"{entry.namespace}/{entry.pod}" if entry.pod else "",
        "node": entry.node,
        "claim": f"{entry.namespace}/{entry.claim}",
    }
    with logs.context(**fields, **({"ended_by": entry.ended_by} if entry.until else {})):
        log.info("hold ended" if entry.until else "hold started")


def write_page(store: Store, node: str, entries: Sequence[HoldEntry]) -> HoldLog:
    name = f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(6)}"
    return store.create(hold_log.blank_page(name, node).with_more(entries), durable=False)


def holds_of(store: Store, address: values.IP) -> list[HoldEntry]:
    """Oldest first. Claims know the present holds, and the last few before them."""
    claims = [claim for claim in store.list(NICClaim) if address in claim.ips]
    pages = store.list(HoldLog, Selector(labels={hold_log.label_of(address): "true"}))
    logged = (each for page in pages for each in page.spec.holds if str(address) in each.addresses)
    return merged([*logged, *(entry for claim in claims for entry in _known_to(claim))])


def merged(entries: Iterable[HoldEntry]) -> list[HoldEntry]:
    """A hold may be written twice, as by a node that returns. The later end counts."""
    holds: dict[object, HoldEntry] = {}
    for entry in sorted(entries, key=lambda each: _seconds(each.until, float("inf"))):
        key = entry.namespace, entry.claim, entry.node, entry.pod_uid, entry.since
        earlier = holds.get(key, entry)
        was_fenced = entry.until and earlier.ended_by != "Released"
        ended_by = earlier.ended_by if was_fenced else entry.ended_by
        holds[key] = entry.replace(mac=entry.mac or earlier.mac, ended_by=ended_by)
    return sorted(holds.values(), key=lambda each: _seconds(each.since, 0))


def overlaps(entry: HoldEntry, first: datetime, last: datetime) -> bool:
    began, ended = _seconds(entry.since, 0), _seconds(entry.until, float("inf"))
    return began <= last.timestamp() and first.timestamp() <= ended


def sweep(store: Store, limits: Limits) -> float:
    """Delete the pages that are too old, or too many. Returns when to look again."""
    oldest, weight = now().timestamp() - limits.seconds, 0
    for page in sorted(store.list(_Cover, stale_ok=True), key=lambda each: -each.until):
        if page.until < oldest or weight >= limits.holds:
            store.delete(page, same_version=True, durable=False)
        weight += max(page.number(hold_log.COUNT_LABEL), _LEAST_WEIGHT)
    return limits.sweep_seconds


def _known_to(claim: NICClaim) -> Iterator[HoldEntry]:
    status = claim.status
    return (HoldEntry.of(claim, each) for each in (*status.history, status.holder) if each)


def _seconds(time: datetime | None, otherwise: float) -> float:
    return time.timestamp() if time else otherwise
