"""What the daemon exports to Prometheus. No label names a pod."""

import time
from collections.abc import Callable
from functools import cache

from prometheus_client import Counter, Gauge, Histogram

from podnic.model.attachment import Phase
from podnic.model.errors import PodnicError
from podnic.node.attach.journal import Journal
from podnic.node.attach.waiting import WaitingRoom

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)

CALL_SECONDS = Histogram(
    "podnic_cni_duration_seconds", "Time to answer a CNI call.", ["verb"], buckets=_SECONDS
)
PHASE_SECONDS = Histogram(
    "podnic_cni_phase_seconds", "Time in one phase of ADD or DEL.", ["phase"], buckets=_SECONDS
)
ERRORS = Counter("podnic_cni_errors", "CNI calls that failed.", ["verb", "code"])
WAITING_ADDS = Gauge("podnic_waiting_adds", "ADDs that wait for a claim or a NIC.")
ATTACHMENTS = Gauge("podnic_attachments", "Interfaces that pods on this node have.")
PENDING_RELEASES = Gauge("podnic_pending_releases", "DELs that the store has not yet heard of.")
CONFLICTS = Gauge("podnic_conflicts", "Running pods whose address the store gives to another.")
POLICY_DENIALS = Counter(
    "podnic_policy_denied_packets",
    "Packets that network policy dropped, or in audit mode would have.",
    ["direction", "mode"],
)

# Without a zero to rise from, rate() would miss the first call and the first error of each code.
for _verb in ("ADD", "DEL"):
    CALL_SECONDS.labels(_verb)
    ERRORS.labels(_verb, PodnicError.cni_code)
    for _error in PodnicError.__subclasses__():
        ERRORS.labels(_verb, _error.cni_code)


class Stopwatch:
    """Times a `with` block as one phase, without looking its label up each time."""

    def __init__(self, phase: str) -> None:
        self._histogram = _histogram_of(phase)

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._histogram.observe(time.perf_counter() - self._began)


@cache
def _histogram_of(phase: str) -> Histogram:
    return PHASE_SECONDS.labels(phase)


def follow(journal: Journal, waiting: WaitingRoom, count_conflicts: Callable[[], int]) -> None:
    """Have the gauges read their values at each scrape."""

    def count(phase: Phase) -> int:
        return sum(record.phase == phase for record in journal.records())

    WAITING_ADDS.set_function(lambda: len(waiting.waiting()))
    ATTACHMENTS.set_function(lambda: count("Ready"))
    PENDING_RELEASES.set_function(lambda: count("Releasing"))
    CONFLICTS.set_function(count_conflicts)
