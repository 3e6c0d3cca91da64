"""Watches sandboxes for the one thing that must never happen: two with the same address."""

import itertools
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from podnic.lab.hosts import LabHost
from podnic.lab.traffic import Worker


class Duplicate(NamedTuple):
    address: str
    first: str
    second: str


class Sampler(Worker):
    """`with Sampler(fabric.sandboxes) as sampler: ...`, then look at `duplicates`."""

    def __init__(self, sandboxes: Callable[[], Iterable[LabHost]], interval: float = 0.002) -> None:
        self.duplicates: set[Duplicate] = set()
        self.holders: dict[str, list[str]] = {}
        """For each address, the sandboxes that were seen with it, in order of first sight."""
        self.samples = 0
        self._sandboxes, self._interval = sandboxes, interval
        super().__init__(self._sample)

    def _sample(self) -> None:
        seen: dict[str, list[LabHost]] = {}
        for sandbox in self._sandboxes():
            for address in _addresses(sandbox):
                seen.setdefault(address, []).append(sandbox)
        for address, holders in seen.items():
            known = self.holders.setdefault(address, [])
            known += [each.name for each in holders if each.name not in known]
            for first, second in itertools.pairwise(holders):
                # The reads are not simultaneous, so a hand-over in between looks the same.
                if address in _addresses(first):
                    self.duplicates.add(Duplicate(address, first.name, second.name))
        self.samples += 1
        time.sleep(self._interval)


def _addresses(sandbox: LabHost) -> set[str]:
    with sandbox.closing:
        return sandbox.addresses() if sandbox.fd >= 0 else set()
