"""Allocators that race for one pool. Each has its own connection and knows nothing of the rest."""

import itertools
import statistics
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.rivals import Exhausted
from podnic.ipam.selection.plans import Source
from podnic.model.objects.allocation import OWNER_LABEL, Allocation
from podnic.model.objects.claim import ClaimReference
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.kubernetes.transport import Timeouts
from podnic.store.protocol import Selector
from tests.bench.figures import Figure
from tests.bench.scale_population import empty_cluster
from tests.support import objects

ALLOCATORS, ADDRESSES, EDGE = 20, 10_000, 1000
LARGE, SMALL = "10.64.0.0/18", "10.128.0.0/22"


@dataclass(frozen=True)
class Taken:
    address: str
    began: float
    ended: float


class Race:
    def __init__(self, plane, name, subnet):
        self._plane = plane
        with closing(KubernetesStore.connect(plane.kubeconfig)) as store:
            self.pool = store.create(objects.pool(name, subnet=subnet))
        self._tickets = itertools.count()

    def run(self, wanted):
        """Until so many are taken, or every allocator has found the pool full."""
        since = self._plane.audit.mark()
        with ThreadPoolExecutor(ALLOCATORS) as threads:
            shares = threads.map(self._take, range(ALLOCATORS), itertools.repeat(wanted))
            self.taken = sorted(itertools.chain(*shares), key=lambda each: each.ended)
        self.requests = self._plane.audit.requests(since=since)
        stored = self._plane.api.items("Allocation", labels=f"podnic.io/pool={self.pool.name}")
        assert {each["spec"]["address"] for each in stored} == {t.address for t in self.taken}
        return self

    @property
    def duplicates(self):
        return len(self.taken) - len({each.address for each in self.taken})

    @property
    def conflict_percent(self):
        return 100 * statistics.mean(r.code == 409 for r in self.requests if r.verb == "create")

    def _take(self, number, wanted):
        taken = []
        with closing(KubernetesStore.connect(self._plane.kubeconfig)) as store:
            allocator = Allocator(store, f"node-{number}")
            while (ticket := next(self._tickets)) < wanted:
                owner = ClaimReference(
                    name=f"c{ticket}", namespace="default", uid=str(uuid.uuid4())
                )
                began = time.perf_counter()
                try:
                    made = allocator.allocate(owner, [Source(self.pool)], owned=[])
                except Exhausted:
                    break
                taken.append(Taken(made.spec.address, began, time.perf_counter()))
        return taken


def pace(taken):
    """Milliseconds for each address, with all the allocators at work."""
    return [(taken[-1].ended - taken[0].ended) * 1000 / (len(taken) - 1)]


def waits(taken):
    return [(each.ended - each.began) * 1000 for each in taken]


def owner_lookups(plane):
    """Milliseconds for a fresh list by label, which a DEL must therefore do without."""
    with closing(KubernetesStore.connect(plane.kubeconfig, Timeouts(request=60))) as store:
        for _ in range(2):
            began = time.perf_counter()
            store.list(Allocation, Selector(labels={OWNER_LABEL: str(uuid.uuid4())}))
            yield (time.perf_counter() - began) * 1000


def run(progress):
    with empty_cluster() as plane:
        progress(f"{ALLOCATORS} allocators fill a /22")
        small = Race(plane, "small", SMALL).run(float("inf"))
        among_few = list(owner_lookups(plane))
        progress(f"{ALLOCATORS} allocators take {ADDRESSES:,} addresses")
        large = Race(plane, "large", LARGE).run(ADDRESSES)
        among_many = list(owner_lookups(plane))
    assert len(large.taken) == ADDRESSES
    many, full = f"{ADDRESSES:,} addresses of a /18", "Filling a /22"
    left = small.pool.space.size - len(small.taken)
    return [
        Figure(f"{many}: duplicates", "", [large.duplicates], at_most=0),
        Figure(f"{many}: conflicts", "%", [large.conflict_percent], at_most=2),
        Figure(f"{many}: requests for each", "", [len(large.requests) / ADDRESSES]),
        Figure(
            f"{many}: each of the last {EDGE:,}",
            "ms",
            pace(large.taken[-EDGE:]),
            f"the first {EDGE:,}",
            pace(large.taken[:EDGE]),
            at_most=1.2,
        ),
        Figure(f"{full}: duplicates, and addresses left", "", [small.duplicates + left], at_most=0),
        Figure(f"{full}: conflicts", "%", [small.conflict_percent]),
        Figure(f"{full}: requests for each address", "", [len(small.requests) / len(small.taken)]),
        Figure(
            f"{full}: the wait for each of the last 100",
            "ms",
            waits(small.taken[-100:]),
            "the first 100",
            waits(small.taken[:100]),
        ),
        Figure(
            "A fresh list of one owner's Allocations among 11,000",
            "ms",
            among_many,
            "among 1,000",
            among_few,
        ),
    ]
