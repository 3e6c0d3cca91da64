"""How many addresses each pool has left, kept up as they come and go."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable

from podnic.model import values
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.scheduler.network.topology import Topology


class AddressBook:
    """Counts by address, not by pool name, since pools may overlap.

    It listens to claims as well as to Allocations: either watch may be the first to tell.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken: dict[str, Counter[values.IP]] = defaultdict(Counter)
        self._topology: Topology | None = None
        self._free: dict[str, dict[str, int]] = defaultdict(dict)
        """By VxNet and pool, for the pools that were asked about in this topology."""

    def on_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        for allocation, sign in ((new, +1), (old, -1)):
            if allocation and not allocation.is_mac:
                self._count(allocation.spec.vxnet, [allocation.spec.address], sign)

    def on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        for claim, sign in ((new, +1), (old, -1)):
            if claim:
                self._count(claim.status.vxnet, claim.status.addresses, sign)

    def is_taken(self, vxnet: str, address: values.IP) -> bool:
        with self._lock:
            return any(address in self._taken[name] for name in self._wire(vxnet))

    def free(self, pool: IPPool, topology: Topology) -> int:
        with self._lock:
            if topology is not self._topology:
                self._topology = topology
                self._free.clear()
            known = self._free[pool.spec.vxnet]
            if pool.name not in known:
                space = topology.spaces[pool.name]
                books = (self._taken[name] for name in self._wire(pool.spec.vxnet))
                taken = {int(each) for book in books for each in book if each in space}
                for first, last in space.spans:
                    taken.update(n for n in topology.node_addresses if first <= n <= last)
                known[pool.name] = space.size - len(taken)
            return known[pool.name]

    def _count(self, vxnet: str, texts: Iterable[str], sign: int) -> None:
        for text in texts:
            try:
                address = values.host_of(text)
            except ValueError:
                continue
            with self._lock:
                taken = self._taken[vxnet]
                was_taken = address in taken
                taken[address] += sign
                if not taken[address]:
                    del taken[address]
                if was_taken != (address in taken):
                    self._adjust(vxnet, address, -sign)

    def _wire(self, vxnet: str) -> tuple[str, ...]:
        return vxnet, *(self._topology.catalog.wire(vxnet).same if self._topology else ())

    def _adjust(self, vxnet: str, address: values.IP, change: int) -> None:
        if len(wire := self._wire(vxnet)) > 1:
            for name in wire:
                self._free[name].clear()
        elif self._topology and int(address) not in self._topology.node_addresses:
            for pool in self._free[vxnet]:
                if address in self._topology.spaces[pool]:
                    self._free[vxnet][pool] += change
