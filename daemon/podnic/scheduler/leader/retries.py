"""Having the scheduler try a pending pod again when the extender's answer has changed.

It does not notice by itself, and would wait five minutes. Any change to the pod wakes it.
"""

import time
from dataclasses import dataclass

from podnic.model import annotations
from podnic.model.base import now
from podnic.model.kube.pod import Pod
from podnic.scheduler.extender.wire import SIGNATURE
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.passes import for_each
from podnic.store.protocol import ClusterStore, Refused

_FIRST_REPEAT_SECONDS = 1.0
_LAST_REPEAT_SECONDS = 60.0


@dataclass(frozen=True)
class _Wake:
    answer: int
    at: float
    pause: float
    """Before the pod is woken again for the same answer."""


class Retries:
    def __init__(self, store: ClusterStore, judge: Judge) -> None:
        self._store = store
        self._judge = judge
        self._woken: dict[str, _Wake] = {}

    def run(self) -> None:
        began = time.thread_time()
        waiting = [pod for pod in self._judge.view.pods_by["pending"] if pod.unschedulable]
        self._woken = {pod.uid: self._woken[pod.uid] for pod in waiting if pod.uid in self._woken}
        try:
            for_each(sorted(waiting, key=lambda pod: -pod.spec.priority), self._consider)
        finally:
            # A busy cluster changes all the time. Let changes gather, and leave the CPU to others.
            time.sleep(min(max(0.05, time.thread_time() - began), 1.0))

    def _consider(self, pod: Pod) -> None:
        said = pod.unschedulable.message if pod.unschedulable else ""
        if SIGNATURE not in said:
            return  # The scheduler's own filters left no node, and it watches those itself.
        verdict = self._judge.verdict(pod, now())
        reasons = verdict.reasons(verdict.known)
        answer = hash(frozenset(reasons.items()))
        # A reason that is no longer given, such as a contest for a NIC that only a replica saw.
        outdated = said.count(SIGNATURE) > sum(
            said.count(f" {reason}{SIGNATURE}") for reason in set(reasons.values())
        )
        last = self._woken.get(pod.uid)
        if last is None or last.answer != answer:
            pause = _FIRST_REPEAT_SECONDS
        elif outdated and time.monotonic() > last.at + last.pause:
            pause = min(2 * last.pause, _LAST_REPEAT_SECONDS)
        else:
            return
        self._wake(pod, _Wake(answer, time.monotonic(), pause))

    def _wake(self, pod: Pod, wake: _Wake) -> None:
        stamp = now().isoformat(timespec="milliseconds")
        try:
            self._store.patch(pod, {"metadata": {"annotations": {annotations.WOKEN_AT: stamp}}})
        except Refused:
            self._woken[pod.uid] = wake  # Or every pass would ask, and be refused, again.
            raise
        self._woken[pod.uid] = wake
