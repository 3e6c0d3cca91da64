"""Making a pod's claim and Allocations before its ADD, which then needs one write, not three.

It is a guess, since only ADD brings the CNI config. What it leaves is what an interrupted ADD
would: a claim without addresses or a holder, which ADD adopts or corrects (rule 1). The controller
removes one that its daemon has lost track of.
"""

import logging
import threading
import time
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.claiming import claims
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request
from podnic.ipam.selection.plans import Option, plan
from podnic.model import annotations
from podnic.model.base import Key
from podnic.model.errors import PodnicError
from podnic.model.lifecycle import expiry
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Store

log = logging.getLogger(__name__)

KEEP_SECONDS = 10.0
"""A pod may wait hours for a volume, or get its network from another plugin."""
MIN_FREE_ADDRESSES = 32
"""The last addresses of a pool are for pods that have asked."""
_FINISH_SECONDS = 1.0


class EarlyClaim(NamedTuple):
    claim: NICClaim
    allocations: list[Allocation]


@dataclass
class _Guess:
    request: Request
    until: float
    finished: threading.Event = field(default_factory=threading.Event)
    uid: str = ""
    """Of the claim, once this guess is known to have created it. No other is ever discarded."""
    offer: EarlyClaim | None = None


def option_to_prepare(request: Request, catalog: Catalog) -> Option | None:
    """Only where a wrong guess harms nobody: any address of a roomy pool, for this pod alone."""
    if request.template.retained or request.requested.ips or request.requested.mac:
        return None
    option, *others = plan(request, request.template, catalog).options
    is_roomy = all(_is_roomy(sources[0].pool) for sources in option.families)
    return option if is_roomy and not others and not option.vxnet.assigns_addresses else None


def _is_roomy(pool: IPPool) -> bool:
    return pool.space.size - (pool.status.used or 0) >= MIN_FREE_ADDRESSES


def _is_up_to_date(option: Option, owned: list[Allocation], fresh: Catalog) -> bool:
    """ADD will not read the VxNets again, so they must have nothing to tell it (rule 10)."""
    suspects = {each.address for vxnet in fresh.vxnets.values() for each in vxnet.status.suspects}
    knows_wire = set(fresh.wire(option.vxnet.name).same) <= set(option.wire.same)
    return knows_wire and not any(each.spec.address in suspects for each in owned)


class EarlyClaims:
    """One thread makes and discards them. Any may take one."""

    def __init__(self, store: Store, allocator: Allocator) -> None:
        self._store = store
        self._allocator = allocator
        self._guesses: dict[Key, _Guess] = {}

    def make(self, request: Request, option: Option) -> None:
        template, guess = request.template, _Guess(request, time.monotonic() + KEEP_SECONDS)
        marks = template.metadata.annotations | {annotations.MADE_EARLY: "true"}
        self._guesses[template.key] = guess
        try:
            claim = self._store.create(template.with_metadata(annotations=marks), durable=False)
            guess.uid = claim.uid
            owned = [
                self._allocator.allocate(
                    claim.reference, sources, owned=(), wire=option.wire, claim=claim
                )
                for sources in option.families
            ]
            if _is_up_to_date(option, owned, Catalog((), self._store.list(VxNet))):
                guess.offer = EarlyClaim(claim, owned)
        except PodnicError as error:
            log.debug("claim %s is left to its ADD: %s", template.key, error)
        finally:
            guess.finished.set()

    def take(self, request: Request) -> EarlyClaim | None:
        """What was made for this very request, once. It is kept track of until `forget`."""
        guess = self._guesses.get(request.template.key)
        if guess is None or not guess.finished.wait(_FINISH_SECONDS):
            return None
        offer, guess.offer = guess.offer, None
        if not _is_same(guess.request, request):
            self._discard(guess)
            return None
        # ADD does not read the Allocations again, which is safe only while they are this new.
        is_fresh = time.monotonic() < guess.until
        guess.until = time.monotonic() + expiry.ADD_GRACE_SECONDS
        return offer if is_fresh else None

    def forget(self, key: Key) -> None:
        """A pod holds the claim."""
        self._guesses.pop(key, None)

    def discard_unused(self, coming: Container[str]) -> float | None:
        """`coming` has the UIDs of the pods that may still ask. Returns when to look again."""
        for guess in list(self._guesses.values()):
            if guess.request.requester.pod.uid not in coming or guess.until <= time.monotonic():
                self._discard(guess)
        ends = [guess.until for guess in list(self._guesses.values())]
        return min(max(min(ends) - time.monotonic(), 0), KEEP_SECONDS) if ends else None

    def _discard(self, guess: _Guess) -> None:
        """An ADD that is at work on the claim loses a swap, and starts again."""
        key, guess.offer = guess.request.template.key, None
        if guess.uid:
            claims.discard_unused(self._store, key, guess.uid)
        self.forget(key)


def _is_same(guessed: Request, asked: Request) -> bool:
    """The pools of the CNI config are not in the template."""
    return (guessed.template, guessed.requested.pools) == (asked.template, asked.requested.pools)
