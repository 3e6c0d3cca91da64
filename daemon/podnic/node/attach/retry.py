"""Rule 8: ADD tries for its claim, and if that is held, says so and waits."""

import logging
from contextlib import suppress

from podnic.ipam.allocation.allocator import Taken
from podnic.ipam.claiming import lookup
from podnic.ipam.claiming.lookup import with_stored_claims
from podnic.ipam.selection.claim_request import Request, requests_of
from podnic.ipam.selection.requester import Requester
from podnic.model.base import Key, now
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.kube.core import Pod, is_gone
from podnic.model.lifecycle.waiting import waits_on_itself
from podnic.model.objects.claim import ClaimReference, NICClaim, PodOnNode
from podnic.model.sandbox import SandboxID
from podnic.node.attach.acquisition import Acquired, Acquisition
from podnic.node.attach.pod_lookup import find_requester, requested_by
from podnic.node.attach.waiting import Blocked, PendingAdd
from podnic.node.cni.call import Call
from podnic.node.context import Context
from podnic.runtime import logs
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


class ClaimWait:
    def __init__(self, context: Context, call: Call, sandbox: SandboxID, add: PendingAdd) -> None:
        self._context = context
        self._call = call
        self._sandbox = sandbox
        self._add = add
        self._requester: Requester | None = None
        self._attempts = 0
        self._watches: dict[Key, Subscription] = {}
        self._wanted: dict[Key, PodOnNode] = {}
        self._told = ""

    def acquire(self) -> Acquired:
        try:
            acquired = self._persist()
        except PodnicError as error:
            if not isinstance(error, Unavailable):
                self._stop_wanting()
            raise
        finally:
            for watch in self._watches.values():
                watch.close()
            self._add.reason = ""
        return acquired

    def _persist(self) -> Acquired:
        conflicts = 0
        while True:
            try:
                return self._attempt_with_fresh_retry()
            except Conflict:
                conflicts += 1
                if conflicts > MAX_CONFLICTS or self._add.deadline.over:
                    raise
            except Blocked as blocked:
                conflicts = 0
                self._wait(blocked)

    def _attempt_with_fresh_retry(self) -> Acquired:
        """What a watch said is good enough to proceed on, but not to refuse a pod for."""
        try:
            return self._attempt(fresh=False)
        except InvalidRequest:
            if not self._context.store.has_cluster:
                raise
        return self._attempt(fresh=True)

    def _attempt(self, *, fresh: bool) -> Acquired:
        self._attempts += 1
        self._requester = requester = find_requester(self._context, self._call, fresh=fresh)
        catalog = self._context.cache.catalog(fresh=fresh)
        requests = requests_of(requester, requested_by(requester, self._call), catalog)
        requests = [lookup.redirected(each, catalog, self._read) for each in requests]
        refusals: list[TryAgain] = []
        predictor = self._context.predictor
        for request, found in self._candidates(requests):
            self._add.claim = str(request.template.key)
            logs.note(claim=self._add.claim)
            attempt = Acquisition(
                self._context, self._call, self._sandbox, self._add, request, catalog
            )
            try:
                early = predictor.take(request) if predictor and not found else None
                acquired = attempt.run(*early) if early else attempt.run(found)
            except Blocked as blocked:
                refusals.append(blocked)
            except Taken as taken:
                refusals.append(self._soon_free(taken, requester.pod) or taken)
            else:
                if request.warning:
                    self._tell("RetentionIgnored", request.warning)
                return acquired
        raise min(refusals, key=lambda refusal: not isinstance(refusal, Blocked))

    def _candidates(self, requests: list[Request]) -> list[tuple[Request, NICClaim | None]]:
        """Each request with its stored claim: one sent here first, then any that exists."""
        if self._attempts == 1 and not requests[0].template.retained:
            return [(requests[0], None)]  # Nearly always new, so creating it is the cheapest look.

        def rank(candidate: tuple[Request, NICClaim | None]) -> tuple[bool, bool]:
            move = candidate[1] and candidate[1].status.move
            return not (move and move.node == self._context.node), candidate[1] is None

        ranked = sorted(with_stored_claims(self._context.store, requests), key=rank)
        # A Deployment's successor comes while the moved pod terminates. It must not take another.
        return ranked[:1] if self._is_on_its_way(ranked[0][1]) else ranked

    def _is_on_its_way(self, claim: NICClaim | None) -> bool:
        move, holder = (claim.status.move, claim.status.holder) if claim else (None, None)
        if move is None or holder is None:
            return False
        return move.node == self._context.node and holder.pod_uid == move.pod_uid

    def _read(self, key: Key) -> NICClaim | None:
        return self._context.store.get(NICClaim, key.name, key.namespace)

    def _soon_free(self, taken: Taken, pod: Pod) -> TryAgain | None:
        """A fixed address is waited for only if the pod that has it is on its way out."""
        if not self._context.store.has_cluster:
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
                holding = self._context.store.get(Pod, holder.pod, claim.namespace)
                if is_gone(holding, holder.pod_uid) or (holding and holding.deleting):
                    return Blocked(str(taken), claim)
                advice = advice or rollout_advice(pod, holding)
        return TryAgain(f"{taken}. {advice}") if advice else None

    def _wait(self, blocked: Blocked) -> None:
        context, deadline, claim = self._context, self._add.deadline, blocked.claim
        if not deadline.over:
            context.waiting.admit(self._add, str(blocked))
            if claim and claim.key not in self._watches:
                selector = Selector(claim.namespace, fields={"metadata.name": claim.name})
                self._watches[claim.key] = context.store.watch(NICClaim, deadline.nudge, selector)
                self._explain(blocked, claim)
            if claim:
                self._want(claim)
        if not deadline.sleep(RECHECK_SECONDS if claim else 0.1):
            ending = f" (ADD was called off: {deadline.cancelled})" if deadline.cancelled else ""
            raise TryAgain(f"{blocked}{self._told and '. '}{self._told}{ending}")

    def _explain(self, blocked: Blocked, claim: NICClaim) -> None:
        log.info("waiting: %s", blocked)
        holder, store = claim.status.holder, self._context.store
        if holder and holder.node == self._context.node:
            self._context.reconcile_soon()
        if holder and holder.pod and store.has_cluster and self._requester:
            holding = store.get(Pod, holder.pod, claim.namespace)
            self._told = rollout_advice(self._requester.pod, holding)
            if holding and holding.uid == holder.pod_uid and not holding.deleting:
                self._tell("WaitingForClaim", self._told or str(blocked))

    def _tell(self, reason: str, message: str) -> None:
        if self._requester and self._requester.pod.uid:
            self._context.events.warning(self._requester.pod, reason, message)
        else:
            log.warning("%s", message)

    def _want(self, claim: NICClaim) -> None:
        """The holder's node and the controller act on this. The first waiter speaks for all."""
        assert self._requester is not None
        if claim.status.holder and claim.status.wanted_by is None:
            pod = self._requester.pod
            wanted = PodOnNode(node=self._context.node, pod=pod.name, podUID=pod.uid, since=now())
            with suppress(Conflict):
                self._context.store.update_status(
                    claim.with_status(wanted_by=wanted), durable=False
                )
                self._wanted[claim.key] = wanted

    def _stop_wanting(self) -> None:
        """A pod that kubelet will try again still wants its claim. The controller clears that."""
        if self._context.store.has_cluster and self._requester and self._requester.pod.uid:
            return
        for key, wanted in self._wanted.items():
            with suppress(PodnicError):
                claim = self._read(key)
                if claim and claim.status.wanted_by == wanted:
                    self._context.store.update_status(
                        claim.with_status(wanted_by=None), durable=False
                    )
