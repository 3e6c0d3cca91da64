"""Guessing which address of a pool is free. Only creating its Allocation makes that true."""

import hashlib
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum, auto

from podnic.model.addressing.address_space import AddressSpace
from podnic.model.errors import TryAgain
from podnic.model.objects.allocation import CHUNK_BITS
from podnic.model.values import IP
from podnic.runtime.deadline import Deadline

CHUNK_SIZE = 1 << CHUNK_BITS
_ALL = (1 << CHUNK_SIZE) - 1
VIEW_SECONDS = 30.0
MAX_VIEWS = 4096
START_RANGE = 1 << 32
"""Starting within this many addresses keeps IPv6 addresses short and their MACs distinct."""

ReadChunk = Callable[[int, bool], Collection[int]]
"""Given an address and whether the answer must be fresh: all taken addresses of its chunk."""


class Look(Enum):
    """How new the view of a chunk must be. Each costs more than the one before."""

    REMEMBERED = auto()
    CACHED = auto()
    """Read again, from the API server's cache."""
    FRESH = auto()
    """With an old etcd, this makes the server decode every Allocation in the cluster."""


class Search:
    """One node's walk through one pool. It reads only the chunks that it passes."""

    def __init__(self, node: str, pool_uid: str, read_chunk: ReadChunk) -> None:
        self.pool_uid = pool_uid
        self._read_chunk = read_chunk
        self._seed = _number_of(node)
        self._random = random.Random(self._seed)
        self._cursor: int | None = None
        self._views: dict[int, tuple[float, int]] = {}
        """By chunk: when it was read, and a bit for each taken address."""
        self._last_freed: deque[int] = deque(maxlen=2)
        self.full_at: int | None = None
        """The pool's `status.used` when a whole lap last found nothing."""
        self._full_part: AddressSpace | None = None

    def found_full(self, space: AddressSpace, used: int | None) -> None:
        self.full_at, self._full_part = used, space

    def was_full(self, space: AddressSpace, used: int) -> bool:
        """Reservations and configs narrow a pool, and one part says nothing of another."""
        return (self.full_at, self._full_part) == (used, space)

    def pick(
        self,
        space: AddressSpace,
        freed: Collection[int],
        avoid: Collection[int],
        look: Look,
        since: float | None = None,
        deadline: Deadline | None = None,
    ) -> int | None:
        """An address that looks free, now counted as taken. `freed` come last, oldest first.

        What was read after `since` is as good as the API server's cache.
        """
        oldest = time.monotonic() - (VIEW_SECONDS if look is Look.REMEMBERED else 0)
        if since and look is Look.CACHED:
            oldest = since
        for run, skipped in self._runs(space, freed):
            if deadline and deadline.cancelled:
                raise TryAgain(f"ADD was called off: {deadline.cancelled}")
            chunk, start = divmod(run.start, CHUNK_SIZE)
            read_at, taken = self._view(chunk, oldest, look is Look.FRESH)
            if not ~taken >> start & (1 << len(run)) - 1:
                continue
            for number in run:
                bit = 1 << number % CHUNK_SIZE
                if not taken & bit and number not in avoid and number not in skipped:
                    self._views[chunk] = read_at, taken | bit
                    self._cursor = number + 1
                    return number
        return None

    def glance(self, space: AddressSpace) -> Iterator[AddressSpace]:
        """Where to look in a pool that is said to be full. In time, the glances cover all of it."""
        for number in list(self._last_freed):
            yield space.within(number, number)
        run, _ = next(self._runs(space, ()))
        believed, self.full_at = self.full_at, None  # It stays so if the caller finds an address.
        yield space.within(run.start, run.stop - 1)
        self._cursor, self.full_at = run.stop, believed

    def collided(self, space: AddressSpace, number: int) -> None:
        """Another node is at work here, so go elsewhere rather than race it for each address."""
        self._views.pop(number // CHUNK_SIZE, None)
        self._cursor = space.nth(self._random.randrange(min(space.size, START_RANGE)))

    def was_freed(self, number: int) -> None:
        self._last_freed.append(number)
        chunk, bit = divmod(number, CHUNK_SIZE)
        if view := self._views.get(chunk):
            self._views[chunk] = view[0], view[1] & ~(1 << bit)

    def go_to(self, space: AddressSpace, seed: str) -> None:
        """To a place in the pool's ranges that depends on nothing else, such as who came before."""
        self._cursor = space.nth(_number_of(seed) % min(space.size, START_RANGE))

    def start_at(self, number: int) -> None:
        if self._cursor is None:
            self._cursor = number

    def _runs(
        self, space: AddressSpace, freed: Collection[int]
    ) -> Iterator[tuple[range, Collection[int]]]:
        """One lap in pieces that lie in one chunk, each with the addresses to leave for later."""
        if self._cursor is None:
            self._cursor = space.nth(self._seed % min(space.size, START_RANGE))
        for span in space.ranges_from(self._cursor):
            for start in range(span.start - span.start % CHUNK_SIZE, span.stop, CHUNK_SIZE):
                yield range(max(start, span.start), min(start + CHUNK_SIZE, span.stop)), freed
        yield from ((range(n, n + 1), ()) for n in freed if space.address(n) in space)

    def _view(self, chunk: int, oldest: float, fresh: bool) -> tuple[float, int]:
        view = self._views.get(chunk)
        if view is None or view[0] < oldest:
            read_at = time.monotonic()
            numbers = self._read_chunk(chunk * CHUNK_SIZE, fresh)
            if len(self._views) >= MAX_VIEWS:
                del self._views[next(iter(self._views))]
            bits = _ALL if len(numbers) == CHUNK_SIZE else sum(1 << n % CHUNK_SIZE for n in numbers)
            view = self._views[chunk] = read_at, bits
        return view


def _number_of(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


REMEMBERED = 1024


class RecentlyFreed:
    def __init__(self, known: Iterable[tuple[str, IP]] = ()) -> None:
        """`known` has a VxNet and an address each, oldest first."""
        self._lock = threading.Lock()
        self._queues: dict[tuple[str, int], dict[int, None]] = {}
        for vxnet, address in known:
            self.add(vxnet, address)

    def add(self, vxnet: str, address: IP) -> None:
        with self._lock:
            queue = self._queues.setdefault((vxnet, address.version), {})
            queue.pop(int(address), None)
            queue[int(address)] = None
            if len(queue) > REMEMBERED:
                del queue[next(iter(queue))]

    def on(self, vxnet: str, family: int) -> dict[int, None]:
        """An ordered set, oldest first."""
        with self._lock:
            return self._queues.get((vxnet, family), {}).copy()
