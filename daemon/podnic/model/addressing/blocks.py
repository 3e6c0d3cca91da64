"""Per-node blocks, laid out as nv-ipam lays them out, so that a migrated pool keeps its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import summarize_address_range

from podnic.model import values
from podnic.model.addressing.address_space import AddressSpace, Span, host_span
from podnic.model.objects.pool import Block, IPPool

_MOST_TOUCHED = 1 << 16


@dataclass(frozen=True)
class Layout:
    blocks: tuple[Block, ...]
    """Sorted by address."""
    unserved: tuple[str, ...] = ()
    """The nodes that no block was left for."""


def lay_out(
    pool: IPPool,
    nodes: Iterable[str],
    *,
    aligned: bool = False,
    announced: Sequence[tuple[str, Span]] = (),
) -> Layout:
    """Valid blocks stay, and the other nodes take the lowest holes in order of name.

    `aligned` blocks start at the network's own address, so that each can be one route. What a
    node still has `announced` goes to no other, even if its daemon is down.
    """
    if pool.problems():
        return Layout(pool.status.allocations)
    if pool.spec.per_node_block_size is None:
        return Layout(())
    grid = _Grid(pool.space, pool.spec.per_node_block_size, aligned)
    waiting = set(nodes)
    taken: dict[int, str] = {}
    for block in pool.status.allocations:
        index = grid.index_of(block)
        if index is not None and index not in taken and block.node_name in waiting:
            taken[index] = block.node_name
            waiting.remove(block.node_name)
    announcers = grid.users_of(announced)
    for index, (node, *others) in sorted(announcers.items()):
        if node in waiting and not others and index not in taken and grid.is_usable(index):
            taken[index] = node
            waiting.remove(node)
    holes = (index for index in grid.usable() if index not in taken and index not in announcers)
    newcomers = sorted(waiting)
    placed = {index: node for node, index in zip(newcomers, holes, strict=False)}
    blocks = tuple(grid.block(index, node) for index, node in sorted((taken | placed).items()))
    return Layout(blocks, tuple(newcomers[len(placed) :]))


def prefixes_of(pool: IPPool, node: str) -> Iterator[values.Network]:
    """The node's block, without what the pool excludes. Only for a valid pool."""
    if (block := pool.block_of(node)) is None or not pool.spec.per_node_block_size:
        return
    space, (low, high) = pool.space, block.span
    ends = dict(zip(host_span(pool.subnet), (pool.subnet[0], pool.subnet[-1]), strict=True))
    for span in space.within(low, high).spans:
        first, last = (min(max(int(ends.get(each, each)), low), high) for each in span)
        yield from summarize_address_range(space.address(first), space.address(last))


class _Grid:
    """Block k starts k sizes after the first host address. A partial last block is none."""

    def __init__(self, space: AddressSpace, size: int, aligned: bool) -> None:
        self._space = space
        self._size = size
        whole = int(space.subnet[0]), int(space.subnet[-1])
        self._origin, last = whole if aligned else host_span(space.subnet)
        self._count = (last - self._origin + 1) // size

    def block(self, index: int, node: str) -> Block:
        first = self._origin + index * self._size
        start, end = (str(self._space.address(each)) for each in (first, first + self._size - 1))
        return Block(node_name=node, startIP=start, endIP=end)

    def users_of(self, spans: Iterable[tuple[str, Span]]) -> dict[int, set[str]]:
        """For each block that some of these nodes' spans touch, those nodes."""
        found = defaultdict(set)
        for node, span in spans:
            first, last = ((end - self._origin) // self._size for end in span)
            first = max(first, 0)
            for index in range(first, min(last + 1, self._count, first + _MOST_TOUCHED)):
                found[index].add(node)
        return found

    def is_usable(self, index: int) -> bool:
        return self.index_of(self.block(index, "")) is not None

    def usable(self) -> Iterator[int]:
        """The blocks that have an address to hand out, lowest first, without visiting the rest."""
        upcoming = 0
        for span in self._space.spans:
            first, last = ((end - self._origin) // self._size for end in span)
            yield from range(max(first, upcoming), min(last + 1, self._count))
            upcoming = last + 1

    def index_of(self, block: Block) -> int | None:
        """None unless this is exactly one of the usable blocks."""
        try:
            ends = [values.parse_ip(block.start_ip), values.parse_ip(block.end_ip)]
        except ValueError:
            return None
        first, last = block.span
        index, offset = divmod(first - self._origin, self._size)
        fits = offset == 0 and last - first + 1 == self._size and 0 <= index < self._count
        inside = all(end in self._space.subnet for end in ends)
        return index if fits and inside and self._space.within(first, last).spans else None
