"""Guessing which address of a pool is free. Only creating its Allocation makes that true."""

import hashlib
import random
import time
from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto

from podnic.model.address_space import AddressSpace
from podnic.model.allocation import CHUNK_BITS

CHUNK_SIZE = 1 << CHUNK_BITS
VIEW_SECONDS = 30.0
MAX_VIEWS = 4096
START_RANGE = 1 << 32
"""Starting within this many addresses keeps IPv6 addresses short and their MACs distinct."""

ReadChunk = Callable[[int, bool], set[int]]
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
        self._seed = int.from_bytes(hashlib.sha256(node.encode()).digest()[:8])
        self._random = random.Random(self._seed)
        self._cursor: int | None = None
        self._views: dict[int, tuple[float, int]] = {}
        """By chunk: when it was read, and a bit for each taken address."""

    def pick(
        self, space: AddressSpace, freed: Collection[int], avoid: Collection[int], look: Look
    ) -> int | None:
        """An address that looks free, now counted as taken. `freed` come last, oldest first."""
        oldest = time.monotonic() - (VIEW_SECONDS if look is Look.REMEMBERED else 0)
        for number in self._candidates(space, freed):
            chunk, bit = divmod(number, CHUNK_SIZE)
            read_at, taken = self._view(chunk, oldest, look is Look.FRESH)
            if not taken >> bit & 1 and number not in avoid:
                self._views[chunk] = read_at, taken | 1 << bit
                self._cursor = number + 1
                return number
        return None

    def collided(self, space: AddressSpace, number: int) -> None:
        """Another node is at work here, so go elsewhere rather than race it for each address."""
        self._views.pop(number // CHUNK_SIZE, None)
        self._cursor = space.nth(self._random.randrange(min(space.size, START_RANGE)))

    def was_freed(self, number: int) -> None:
        chunk, bit = divmod(number, CHUNK_SIZE)
        if view := self._views.get(chunk):
            self._views[chunk] = view[0], view[1] & ~(1 << bit)

    def start_at(self, number: int) -> None:
        if self._cursor is None:
            self._cursor = number

    def _candidates(self, space: AddressSpace, freed: Collection[int]) -> Iterator[int]:
        if self._cursor is None:
            self._cursor = space.nth(self._seed % min(space.size, START_RANGE))
        yield from (number for number in space.lap(self._cursor) if number not in freed)
        yield from (number for number in freed if space.address(number) in space)

    def _view(self, chunk: int, oldest: float, fresh: bool) -> tuple[float, int]:
        view = self._views.get(chunk)
        if view is None or view[0] < oldest:
            read_at = time.monotonic()
            numbers = self._read_chunk(chunk * CHUNK_SIZE, fresh)
            if len(self._views) >= MAX_VIEWS:
                del self._views[next(iter(self._views))]
            view = self._views[chunk] = read_at, sum(1 << n % CHUNK_SIZE for n in numbers)
        return view
