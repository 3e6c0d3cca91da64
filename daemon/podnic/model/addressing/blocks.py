"""Per-node blocks, laid out as nv-ipam lays them out, so that a migrated pool keeps its own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from podnic.model import values
from podnic.model.addressing.address_space import AddressSpace, host_span
from podnic.model.objects.pool import Block, IPPool


@dataclass(frozen=True)
class Layout:
    blocks: tuple[Block, ...]
    """Sorted by address."""
    unserved: tuple[str, ...] = ()
    """The nodes that no block was left for."""


def lay_out(pool: IPPool, nodes: Iterable[str]) -> Layout:
    """Valid blocks stay, and the other nodes take the lowest holes in order of name."""
    if pool.problems():
        return Layout(pool.status.allocations)
    if pool.spec.per_node_block_size is None:
        return Layout(())
    grid = _Grid(pool.space, pool.spec.per_node_block_size)
    waiting = set(nodes)
    taken: dict[int, str] = {}
    for block in pool.status.allocations:
        index = grid.index_of(block)
        if index is not None and index not in taken and block.node_name in waiting:
            taken[index] = block.node_name
            waiting.remove(block.node_name)
    holes = (index for index in grid.usable() if index not in taken)
    newcomers = sorted(waiting)
    placed = {index: node for node, index in zip(newcomers, holes, strict=False)}
    blocks = tuple(grid.block(index, node) for index, node in sorted((taken | placed).items()))
    return Layout(blocks, tuple(newcomers[len(placed) :]))


class _Grid:
    """Block k starts k sizes after the first host address. A partial last block is none."""

    def __init__(self, space: AddressSpace, size: int) -> None:
        self._space = space
        self._size = size
        self._origin, last = host_span(space.subnet)
        self._count = (last - self._origin + 1) // size

    def block(self, index: int, node: str) -> Block:
        first = self._origin + index * self._size
        start, end = (str(self._space.address(each)) for each in (first, first + self._size - 1))
        return Block(node_name=node, startIP=start, endIP=end)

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
