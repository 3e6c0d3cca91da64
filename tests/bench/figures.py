"""What a benchmark reports: podnic's samples beside a peer's from the same run."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


def percentile(samples, share):
    ordered = sorted(samples)
    return ordered[min(int(share * len(ordered)), len(ordered) - 1)]


@dataclass(frozen=True)
class Figure:
    """Judged by the ratio of the medians, or, without a peer, by podnic's own median."""

    measure: str
    unit: str
    samples: Sequence[float]
    peer: str = ""
    peer_samples: Sequence[float] = ()
    at_most: float | None = None
    at_least: float | None = None

    @property
    def value(self):
        own = statistics.median(self.samples)
        return own / statistics.median(self.peer_samples) if self.peer_samples else own

    @property
    def met(self):
        """None if there is no target."""
        if self.at_most is not None:
            return self.value <= self.at_most
        if self.at_least is not None:
            return self.value >= self.at_least
        return None
