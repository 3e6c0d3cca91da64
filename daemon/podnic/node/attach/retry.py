"""ADD's one retry policy: which claim to try next, and when to wait for one (rule 8)."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from podnic.ipam.allocation.rivals import Taken
from podnic.ipam.claiming import lookup
from podnic.ipam.claiming.lookup import with_stored_claims
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request, requests_of
from podnic.ipam.selection.plans import MissingClaim
from podnic.ipam.selection.requester import Requester
from podnic.model.base import Key, now
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.lifecycle.waiting import waits_on_itself
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ClaimReference, NICClaim, PodOnNode
from podnic.node.attach.pod_lookup import find_requester, requested_by
from podnic.node.attach.waiting import Blocked, PendingAdd, WaitingRoom
from podnic.node.cache import Cache
from podnic.node.cni.call import Call
from podnic.runtime import logs
from podnic.store.events import Recorder
from podnic.store.protocol import Conflict, Selector, Subscription, Unavailable

log = logging.getLogger(__name__)

RECHECK_SECONDS = 2.0
"""A watch ends the wait. This only notices a deleted pod, an edited pool or a broken watch."""

MAX_CONFLICTS = 50


def rollout_advice(waiter: Pod, holder: Pod | None) -> str:
    """Empty unless the holder will only be stopped once the waiter is ready."""
    if not (holder and waits_on_itself(waiter, holder)):
        return ""
    kind, name = waiter.workload.kind, waiter.workload.name
    return (
        f"{kind} {name} waits on its own pod {holder.name}, which keeps the address while it "
        "runs; use the Recreate strategy or maxSurge: 0, and no more replicas than addresses"
    )


@dataclass(frozen=True)
class Attempt:
    call: Call
    pending: PendingAdd
    request: Request
    catalog: Catalog
    found: NICClaim | None
    """The stored claim, or None if there is believed to be none."""
    owned: Sequence[Allocation] | None = None
    """Its Allocations, if they are known."""


class Retry:
    """One ADD's attempts. A round has one for each claim that would do."""

    def __init__(
        self,
        cache: Cache,
        events: Recorder,
        waiting: WaitingRoom,
        reconcile_soon: Callable[[], None],
        call: Call,
        add: PendingAdd,
    ) -> None:
        self._cache, self._events, self._waiting = cache, events, waiting
        self._reconcile_soon, self._call, self._add = reconcile_soon, call, add
        self._requester: Requester | None = None
        self._round: list[Attempt] = []
        self._refusals: list[PodnicError] = []
        self._rounds = self._conflicts = 0
        self._fresh = False
        self._watches: dict[Key, Subscription] = {}
        self._wanted: dict[Key, PodOnNode] = {}
        self._told = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        for watch in self._watches.values():
            watch.close()
        self._add.reason = ""
        if isinstance(error, PodnicError) and not isinstance(error, Unavailable):
            self._stop_wanting()
        elif error is None and (warning := self._round[0].request.warning):
            self._tell("RetentionIgnored", warning)

    def next_attempt(self) -> Attempt:
        self._round = self._round or self._new_round()
        self._add.claim = str(self._round[0].request.template.key)
        logs.note(claim=self._add.claim)
        return self._round[0]

    def wait_or_raise(self, error: PodnicError) -> None:
        """Return if the ADD should make another attempt."""
        if isinstance(error, MissingClaim):
            error = Blocked(str(error), self._round[0].request.template)
        if isinstance(error, Blocked | Taken):
            self._refusals.append((isinstance(error, Taken) and self._soon_free(error)) or error)
            if len(self._round) > 1:
                del self._round[0]
                return
            error = min(self._refusals, key=lambda refusal: not isinstance(refusal, Blocked))
        was_fresh = self._fresh or not self._cache.store.has_cluster
        self._round, self._refusals, self._fresh = [], [], False
        if isinstance(error, Blocked):
            self._conflicts = 0
            self._wait(error)
        elif isinstance(error, Conflict) and self._conflicts < MAX_CONFLICTS:
            self._conflicts += 1
            if self._add.deadline.over:
                raise error
        elif isinstance(error, InvalidRequest) and not was_fresh:
            self._fresh = True  # What a watch said is enough to go on, but not to refuse a pod.
        else:
            raise error

    def _new_round(self) -> list[Attempt]:
        self._rounds += 1
        self._requester = requester = find_requester(self._cache, self._call, fresh=self._fresh)
        catalog = self._cache.catalog(fresh=self._fresh, to_refuse=self._fresh)
        requests = requests_of(requester, requested_by(requester, self._call), catalog)
        requests = [lookup.redirected(each, catalog, self._read) for each in requests]
        return [
            Attempt(self._call, self._add, request, catalog, found)
            for request, found in self._candidates(requests)
        ]

    def _candidates(self, requests: list[Request]) -> list[tuple[Request, NICClaim | None]]:
        """Each request with its stored claim: one sent here first, then any that exists."""
        if self._rounds == 1 and not requests[0].template.retained:
            return [(requests[0], None)]  # Nearly always new, so creating it is the cheapest look.

        def rank(candidate: tuple[Request, NICClaim | None]) -> tuple[bool, bool]:
            move = candidate[1] and candidate[1].status.move
            return not (move and move.node == self._cache.node_name), candidate[1] is None

        ranked = sorted(with_stored_claims(self._cache.store, requests), key=rank)
        # A Deployment's successor comes while the moved pod terminates. It must not take another.
        return ranked[:1] if self._is_on_its_way(ranked[0][1]) else ranked

    def _is_on_its_way(self, claim: NICClaim | None) -> bool:
        move, holder = (claim.status.move, claim.status.holder) if claim else (None, None)
        if move is None or holder is None:
            return False
        return move.node == self._cache.node_name and holder.pod_uid == move.pod_uid

    def _read(self, key: Key) -> NICClaim | None:
        return self._cache.store.get(NICClaim, key.name, key.namespace)

    def _soon_free(self, taken: Taken) -> TryAgain | None:
        """A fixed address is waited for only if the pod that has it is on its way out."""
        if not (self._cache.store.has_cluster and self._requester):
            return None
        advice = ""
        for owner in taken.owners:
            claim = self._read(owner.key) if isinstance(owner, ClaimReference) else None
            holder = claim.status.holder if claim else None
            if (
                isinstance(owner, ClaimReference)
                and (claim is None or claim.deleting)
                and not holder
            ):
                return Blocked(str(taken), claim)
            if claim and holder and holder.pod and not claim.retained:
                holding = self._cache.store.get(Pod, holder.pod, claim.namespace)
                if is_gone(holding, holder.pod_uid) or (holding and holding.deleting):
                    return Blocked(str(taken), claim)
                if claim.namespace == self._requester.pod.namespace:
                    advice = advice or rollout_advice(self._requester.pod, holding)
        return TryAgain(f"{taken}. {advice}") if advice else None

    def _wait(self, blocked: Blocked) -> None:
        deadline, claim = self._add.deadline, blocked.claim
        if not deadline.over:
            self._waiting.admit(self._add, str(blocked))
            if claim and claim.key not in self._watches:
                selector = Selector(claim.namespace, fields={"metadata.name": claim.name})
                self._watches[claim.key] = self._cache.store.watch(
                    NICClaim, deadline.nudge, selector
                )
                self._explain(blocked, claim)
            if claim:
                self._want(claim)
        if not deadline.sleep(RECHECK_SECONDS if claim else 0.1):
            ending = f" (ADD was called off: {deadline.cancelled})" if deadline.cancelled else ""
            raise TryAgain(f"{blocked}{self._told and '. '}{self._told}{ending}")

    def _explain(self, blocked: Blocked, claim: NICClaim) -> None:
        log.info("waiting: %s", blocked)
        holder, store = claim.status.holder, self._cache.store
        if holder and holder.node == self._cache.node_name:
            self._reconcile_soon()
        if holder and holder.pod and store.has_cluster and self._requester:
            holding = store.get(Pod, holder.pod, claim.namespace)
            self._told = rollout_advice(self._requester.pod, holding)
            if holding and holding.uid == holder.pod_uid and not holding.deleting:
                self._tell("WaitingForClaim", self._told or str(blocked))

    def _tell(self, reason: str, message: str) -> None:
        if self._requester and self._requester.pod.uid:
            self._events.warning(self._requester.pod, reason, message)
        else:
            log.warning("%s", message)

    def _want(self, claim: NICClaim) -> None:
        """The holder's node and the controller act on this. The first waiter speaks for all."""
        assert self._requester is not None
        if claim.status.holder and claim.status.wanted_by is None:
            pod = self._requester.pod
            wanted = PodOnNode(
                node=self._cache.node_name, pod=pod.name, podUID=pod.uid, since=now()
            )
            with suppress(Conflict):
                self._cache.store.update_status(claim.with_status(wanted_by=wanted), durable=False)
                self._wanted[claim.key] = wanted

    def _stop_wanting(self) -> None:
        """A pod that kubelet will try again still wants its claim. The controller clears that."""
        if self._cache.store.has_cluster and self._requester and self._requester.pod.uid:
            return
        for key, wanted in self._wanted.items():
            with suppress(PodnicError):
                claim = self._read(key)
                if claim and claim.status.wanted_by == wanted:
                    self._cache.store.update_status(
                        claim.with_status(wanted_by=None), durable=False
                    )
