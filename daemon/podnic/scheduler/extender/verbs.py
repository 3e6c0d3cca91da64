"""The extender's three verbs, from the bytes of a request to the bytes of its reply."""

import threading
import time
from datetime import datetime
from itertools import filterfalse

from podnic.model.base import now
from podnic.model.errors import NotServing
from podnic.model.kube.pod import Pod
from podnic.runtime.deadline import Deadline
from podnic.scheduler.extender import wire
from podnic.scheduler.fit.constraints import Tally
from podnic.scheduler.network import judge
from podnic.scheduler.network.judge import CONTESTED, Judge, Offer
from podnic.scheduler.network.view import View
from podnic.scheduler.preemption.scarcity import Scarcity

_PATIENCE_SECONDS = 1.0
_SYNC_SECONDS = 3.0
_NEW_POD_SECONDS = 5


class Extender:
    def __init__(self, view: View) -> None:
        self._view = view
        self._judge = Judge(view)
        self._offers = Offers(view)
        self._one_filter = threading.Lock()
        self._waiting: Deadline | None = None
        self.newest_pod: datetime | None = None
        """When the youngest pod that the scheduler has asked about was created."""
        view.pods.follow(self._on_pod)

    def filter(self, body: bytes) -> bytes:
        request = wire.parse_nodes_request(body)
        pod = request.pod
        if created := pod.metadata.creation_timestamp:
            self.newest_pod = max(created, self.newest_pod or created)
        if not pod.spec.host_network:
            self._require_view()
        with self._one_filter:
            self._waiting = Deadline(_PATIENCE_SECONDS)
            try:
                passed, reasons = self._filter(pod, request.names, self._waiting)
            finally:
                self._waiting = None
        return wire.filter_reply(request, passed, reasons)

    def prioritize(self, body: bytes) -> bytes:
        request = wire.parse_nodes_request(body)
        if not request.pod.spec.host_network:
            self._require_view()
        verdict = self._judge.verdict(request.pod, now())
        return wire.scores_reply(request, judge.scores(verdict, self._view))

    def preempt(self, body: bytes) -> bytes:
        """Keeps the stock preemption from evicting for a node that the filter would reject."""
        request = wire.parse_victims_request(body)
        if not request.pod.spec.host_network:
            self._require_view()
        scarcity = Scarcity(self._judge.verdict(request.pod, now()), self._view)

        def would_do(node: str) -> bool:
            return not scarcity.refusal(node) and not any(
                each.blocks(Tally({"": sum(each.effect(uid)[1] for uid in request.victims[node])}))
                for each in scarcity.constraints(node)
            )

        return wire.victims_reply(request, list(filter(would_do, request.victims)))

    def _filter(
        self, pod: Pod, names: list[str], patience: Deadline
    ) -> tuple[list[str], dict[str, str]]:
        self._offers.withdraw(pod)
        # Once the view has this pod, it has all that happened to other pods before.
        while self._is_ahead_of_view(pod) and patience.sleep(_PATIENCE_SECONDS):
            pass
        while True:
            verdict = self._judge.verdict(pod, now(), self._offers.current())
            reasons = verdict.reasons(names)
            passed = list(filterfalse(reasons.__contains__, names)) if reasons else names
            # A binding that settles the contest takes milliseconds; a new attempt, seconds.
            if passed or CONTESTED not in reasons.values() or not patience.sleep(_PATIENCE_SECONDS):
                break
        if passed and (grants := verdict.grants_on(passed[0])):
            self._offers.make(Offer(pod, passed, grants))
        return passed, reasons

    def _is_ahead_of_view(self, pod: Pod) -> bool:
        if pod.spec.host_network or not pod.metadata.resource_version:
            return False
        known = self._view.pods.get(pod.name, pod.namespace)
        is_new = pod.metadata.creation_timestamp and pod.age(now()) < _NEW_POD_SECONDS
        return bool(is_new) and not (known and known.uid == pod.uid)

    def _require_view(self) -> None:
        if not self._view.wait_until_synced(_SYNC_SECONDS):
            raise NotServing(
                "the extender has not read the cluster yet", fix="see the controller's log"
            )

    def _on_pod(self, *_: object) -> None:
        if waiting := self._waiting:
            waiting.nudge()


_LIFETIME_SECONDS = 30.0
"""A binding may wait for a volume. A pod that is tried again replaces its offer sooner."""


class Offers:
    def __init__(self, view: View) -> None:
        self._view = view
        self._open: dict[str, tuple[float, Offer]] = {}

    def make(self, offer: Offer) -> None:
        self._open[offer.pod.uid] = time.monotonic() + _LIFETIME_SECONDS, offer

    def withdraw(self, pod: Pod) -> None:
        self._open.pop(pod.uid, None)

    def current(self) -> list[Offer]:
        """Read these before the view, so that a pod is at worst counted twice, never missed."""
        at = time.monotonic()
        self._open = {
            uid: (end, offer)
            for uid, (end, offer) in self._open.items()
            if at < end and self._view.pods_by.count(("pending", uid))
        }
        return [offer for _, offer in self._open.values()]
