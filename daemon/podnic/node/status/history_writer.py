"""Moving ended holds from the journal to the store, in batches and apart from any call."""

import logging
import time

from podnic.ipam import history
from podnic.model.objects.hold_log import HOLDS_PER_PAGE, HoldEntry, HoldLog
from podnic.node.attach.journal import Journal
from podnic.store.protocol import Refused, Store

log = logging.getLogger(__name__)

BATCH_SECONDS = 2.0
_REFUSED_SECONDS = 60.0
_PAGES_PER_RETENTION = 90
"""A page expires whole, so it is closed long before its first hold is due."""


class HistoryWriter:
    def __init__(self, store: Store, journal: Journal, node: str, limits: history.Limits) -> None:
        self._store, self._journal, self._node, self._limits = store, journal, node, limits
        self._page: HoldLog | None = None
        self._closes_at = self._sweep_at = 0.0

    def run(self) -> float:
        try:
            while ended := self._journal.ended_holds(HOLDS_PER_PAGE):
                self._write(list(ended.values()))
                self._journal.forget_ended(max(ended))
                if len(ended) < HOLDS_PER_PAGE:
                    break
        except Refused as error:
            log.warning("the history of holds stays in the journal for now: %s", error)
            return _REFUSED_SECONDS
        if not self._store.has_cluster and time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + history.sweep(self._store, self._limits)
        return BATCH_SECONDS

    def _write(self, entries: list[HoldEntry]) -> None:
        """After any fault it begins a new page. A reader merges what is then there twice."""
        page, self._page = self._page, None
        has_room = page and len(page.spec.holds) + len(entries) <= HOLDS_PER_PAGE
        if page and has_room and time.monotonic() < self._closes_at:
            self._page = self._store.update(page.with_more(entries), durable=False)
        else:
            self._page = history.write_page(self._store, self._node, entries)
            self._closes_at = time.monotonic() + self._limits.seconds / _PAGES_PER_RETENTION
