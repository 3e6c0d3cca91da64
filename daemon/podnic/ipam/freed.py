"""The addresses that this node freed last, so that it reuses them as late as it can."""

import threading
from collections.abc import Iterable

from podnic.model.values import IP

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
