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

    def shares(self, width: int) -> list[int]:
        """Cells of a bar for each of the three. What is not zero gets at least one."""
        total = sum(self)
        if not total:
            return [0, 0, 0]
        cells = [max(round(width * count / total), bool(count)) for count in self]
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
    counts: Counter[tuple[str, bool]] = Counter()
    taken: defaultdict[str, set[values.IP]] = defaultdict(set)
    for spec in (each.spec for each in allocations if not each.is_mac):
        counts[spec.pool, (spec.vxnet, spec.address) in in_pods] += 1
        with suppress(ValueError):
            taken[spec.vxnet].add(values.parse_ip(spec.address))
    return {
        pool.name: Usage(
            counts[pool.name, True], counts[pool.name, False], _free(pool, taken, catalog)
        )
        for pool in pools
    }


def _free(pool: IPPool, taken: Mapping[str, set[values.IP]], catalog: Catalog) -> int:
    if pool.problems():
        return 0
    space, vxnet = catalog.offered(pool).space, pool.spec.vxnet
    on_wire = taken[vxnet].union(*(taken[name] for name in catalog.wire(vxnet).same))
    return space.size - sum(address in space for address in on_wire)
