"""Following a move from the eviction until the successor has the address."""

import time
from collections.abc import Callable, Sequence

from podnic.model.base import Key, now
from podnic.model.errors import PodnicError
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import Move, NICClaim
from podnic.runtime.deadline import Deadline
from podnic.scheduler.move.expiry import successors
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.network.steering import STEERING_SECONDS

_READY_SECONDS = 10

Say = Callable[[str], None]


class MoveFailed(PodnicError):
    """The pod was evicted, and its successor is not on the target."""


class Journey:
    """Make it before the eviction, so that it misses nothing."""

    def __init__(self, judge: Judge, claims: Sequence[NICClaim], move: Move, say: Say) -> None:
        self._judge = judge
        self._view = judge.view
        self._claims = {claim.key: claim.with_status(move=move) for claim in claims}
        self._move = move
        self._say = say
        self._began = time.monotonic()
        self._told: dict[str, float] = {}
        self._released: dict[Key, float] = {}
        self._successor: Pod | None = None

    def follow(self, deadline: Deadline) -> None:
        """Returns once the target has the addresses. Raises MoveFailed."""
        self._view.on_change(deadline.nudge)
        while not self._has_arrived():
            if not deadline.sleep(0.5):
                claim = next(iter(self._claims))
                raise MoveFailed(
                    f"gave up waiting after this step: {list(self._told)[-1]}",
                    fix=f"the move goes on, see `podnic explain {claim.name} -n {claim.namespace}`",
                )
        gap = max(map(self._gap, self._claims))
        self._await_ready()
        addresses = ", ".join(str(ip) for claim in self._claims.values() for ip in claim.ips)
        self._say(f"moved {addresses} to node {self._move.node}; the gap was {gap:.2f} s")

    def tell(self, step: str) -> float:
        """Once for each step. Returns the seconds since it was first told."""
        if step not in self._told:
            self._told[step] = time.monotonic()
            self._say(f"{self._told[step] - self._began:6.2f} s  {step}")
        return time.monotonic() - self._told[step]

    def _has_arrived(self) -> bool:
        claims = [self._current(sent) for sent in self._claims.values()]
        for claim in claims:
            if self._is_released(claim):
                self._released.setdefault(claim.key, time.monotonic())
                self.tell(f"claim {claim.name} is released")
        self._follow_successor(claims[0])
        return all([self._is_there(claim) for claim in claims])  # noqa: C419 - each tells its own

    def _current(self, sent: NICClaim) -> NICClaim:
        claim = self._view.claims.get(sent.name, sent.namespace)
        if claim is None or claim.uid != sent.uid:
            raise MoveFailed(f"claim {sent.key} was deleted during the move")
        return claim

    def _is_released(self, claim: NICClaim) -> bool:
        return claim.status.holder is None or claim.status.holder.pod_uid != self._move.pod_uid

    def _follow_successor(self, claim: NICClaim) -> None:
        holder = self._view.holder_of(claim) if self._is_released(claim) else None
        expected = successors(claim.with_status(move=self._move), self._judge)
        pod = holder or max(expected, key=lambda pod: pod.node == self._move.node, default=None)
        if pod is None:
            return
        self._successor = pod
        waited = self.tell(f"pod {pod.name} is created")
        if pod.node == self._move.node:
            self.tell(f"pod {pod.name} is placed on node {pod.node}")
        elif pod.node:
            raise MoveFailed(
                f"pod {pod.key} was placed on node {pod.node}, not {self._move.node}: the "
                "steering had expired, or the scheduler did not ask the extender"
            )
        elif waited >= STEERING_SECONDS or (
            claim.status.move is None and pod.age(now()) >= STEERING_SECONDS
        ):
            why = f" ({pod.unschedulable.message})" if pod.unschedulable else ""
            raise MoveFailed(
                f"pod {pod.key} could not be placed on node {self._move.node}, and the steering "
                f"expired after {STEERING_SECONDS} s",
                fix=f"it may now run anywhere{why}",
            )

    def _is_there(self, claim: NICClaim) -> bool:
        target, holder = self._move.node, claim.status.holder
        if not self._is_released(claim):
            return False
        nic = self._view.cloud_nics.get(claim.status.cloud_nic)
        if nic and nic.is_on(target):
            self.tell(f"NIC {nic.status.nic_id} is attached to node {target}")
        if holder is None:
            return False
        if holder.node != target:
            raise MoveFailed(f"pod {holder.pod} took claim {claim.key} on node {holder.node}")
        self.tell(f"pod {holder.pod} holds claim {claim.name}")
        return nic is None or nic.is_on(target)

    def _gap(self, key: Key) -> float:
        """By this machine's clock, unless release and hold were seen as one change."""
        status = self._current(self._claims[key]).status
        seen = time.monotonic() - self._released[key]
        if seen < 0.01 and status.history and status.holder and status.holder.since:
            return max(seen, (status.holder.since - status.history[-1].until).total_seconds())
        return seen

    def _await_ready(self) -> None:
        deadline = Deadline(_READY_SECONDS)
        while self._successor and deadline.sleep(0.05):
            pod = self._view.pods.get(self._successor.name, self._successor.namespace)
            ready = pod.condition("Ready") if pod else None
            if pod and ready and ready.status == "True":
                self.tell(f"pod {pod.name} is ready")
                return
        self.tell("the pod has its address, and is not ready yet")
