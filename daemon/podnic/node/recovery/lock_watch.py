"""Guarding the Allocations of this node's pods, so that their safety needs no controller."""

import logging
import time
from collections.abc import Callable

from podnic.ipam.allocation import locks
from podnic.model.objects.allocation import CHUNK_LABEL, Allocation
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.node.cache import Cache
from podnic.store.events import Recorder
from podnic.store.informer import Informer
from podnic.store.protocol import Refused, Selector

log = logging.getLogger(__name__)

LINGER_SECONDS = 120.0
"""A watch outlasts its last pod, since the node's next address is likely to be near."""
RETRY_SECONDS = 0.5
QUIET_SECONDS = 60.0
"""While all locks are intact, the watches say when to look again."""


class LockWatch:
    """An Allocation names no node, so this watches the chunks that the node's addresses are in."""

    def __init__(
        self, cache: Cache, events: Recorder, held: Informer[NICClaim], run_soon: Callable[[], None]
    ) -> None:
        self._cache = cache
        self._events = events
        self._held = held
        self._run_soon = run_soon
        self._informers: dict[str, Informer[Allocation]] = {}
        self._kept_until: dict[str, float] = {}
        held.listen(self._on_claim)

    def run(self) -> float | None:
        needs = [(claim, locks.needed_by(claim)) for claim in self._held.items()]
        self._watch([lock for _, needed in needs for lock in needed])
        again, is_quiet = None, True
        for claim, needed in needs:
            if not all(self._informers[_scope(lock)].synced.is_set() for lock in needed):
                again = RETRY_SECONDS
            elif not locks.looks_intact(claim, self._find):
                is_quiet = False
                try:
                    repair = locks.repair(self._cache.store, claim)
                    repair.tell(self._events, claim)
                    if repair.restored:  # If it goes again at once, the watch may show no change.
                        again = RETRY_SECONDS
                except Refused as error:
                    log.warning("cannot put back the locks of claim %s: %s", claim.key, error)
                    again = RETRY_SECONDS
        return again or (QUIET_SECONDS if is_quiet else None)

    def close(self) -> None:
        for informer in list(self._informers.values()):
            informer.close()

    def _watch(self, needed: list[Allocation]) -> None:
        now = time.monotonic()
        for lock in needed:
            scope = _scope(lock)
            # A MAC has no neighbours to wait for.
            self._kept_until[scope] = now if lock.is_mac else now + LINGER_SECONDS
            if scope not in self._informers:
                by_name = Selector(fields={"metadata.name": scope})
                selector = by_name if lock.is_mac else Selector(labels={CHUNK_LABEL: scope})
                self._informers[scope] = Informer(self._cache.store, Allocation, selector)
                self._informers[scope].listen(self._on_allocation)
        for scope in [each for each, until in self._kept_until.items() if until < now]:
            del self._kept_until[scope]
            self._informers.pop(scope).close()

    def _find(self, lock: Allocation) -> Allocation | None:
        informer = self._informers.get(_scope(lock))
        return informer.get(lock.name) if informer else None

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if new and not new.deleting and not locks.looks_intact(new, self._find):
            self._run_soon()

    def _on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        owner = old.owner if old else None
        if isinstance(owner, ClaimReference) and self._held.get(owner.name, owner.namespace):
            self._run_soon()


def _scope(lock: Allocation) -> str:
    return lock.metadata.labels.get(CHUNK_LABEL, lock.name)
