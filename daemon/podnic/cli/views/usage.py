"""How full each pool is, counted from Allocations and claims, so that it needs no controller."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from podnic.ipam.selection.catalog import Catalog
from podnic.model import values
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool


class Usage(NamedTuple):
    held: int
    retained: int
    """Allocated and not held: to an idle claim, or to a spare cloud NIC."""
    free: int
    reserved: int = 0
    """Kept by a reservation, and not allocated."""
    resting: int = 0

    @property
    def parts(self) -> tuple[int, ...]:
        """In the order of the bar."""
        return self.held, self.retained, self.reserved, self.resting, self.free

    def cells(self, width: int) -> list[int]:
        return _shares(self.parts, width)

    def shares(self, width: int) -> list[int]:
        """Of the held, the retained and the free alone."""
        return _shares(self[:3], width)


def _shares(counts: Sequence[int], width: int) -> list[int]:
    """Cells of a bar for each count. What is not zero gets at least one."""
    total = sum(counts)
    if not total:
        return [0] * len(counts)
    cells = [max(round(width * count / total), bool(count)) for count in counts]
    cells[cells.index(max(cells))] += width - sum(cells)
    return cells


def count(
    pools: Sequence[IPPool],
    allocations: Iterable[Allocation],
    claims: Iterable[NICClaim],
    catalog: Catalog | None = None,
) -> dict[str, Usage]:
    """By pool name. An address that an overlapping pool gave out is not free in either."""
    catalog = catalog or Catalog(pools, ())
    in_pods = {(c.status.vxnet, str(ip)) for c in claims if c.status.holder for ip in c.ips}
    counts: Counter[tuple[str, str]] = Counter()
    taken: defaultdict[str, set[values.IP]] = defaultdict(set)
    for allocation in (each for each in allocations if not each.is_mac):
        spec = allocation.spec
        unheld = "resting" if allocation.is_resting else "retained"
        counts[spec.pool, "held" if (spec.vxnet, spec.address) in in_pods else unheld] += 1
        with suppress(ValueError):
            taken[spec.vxnet].add(values.parse_ip(spec.address))
    return {
        pool.name: Usage(
            counts[pool.name, "held"],
            counts[pool.name, "retained"],
            *_left(pool, taken, catalog),
            counts[pool.name, "resting"],
        )
        for pool in pools
    }


def _left(pool: IPPool, taken: Mapping[str, set[values.IP]], catalog: Catalog) -> tuple[int, int]:
    """How many are free, and how many reserved."""
    if pool.problems():
        return 0, 0
    space, vxnet = catalog.offered(pool).space, pool.spec.vxnet
    on_wire = taken[vxnet].union(*(taken[name] for name in catalog.wire(vxnet).same))
    free = space.size - sum(address in space for address in on_wire)
    return free, len(set(catalog.reserved_in(pool)) - on_wire)
