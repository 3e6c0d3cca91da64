"""When this process last heard from each daemon, by its own clock."""

import time
from typing import NamedTuple, Self

from podnic.model.base import now
from podnic.model.objects.nic_node import NICNode
from podnic.store.informer import Informer
from podnic.store.informers import Informers

_REUSED_SECONDS = 1.0


class Heard(NamedTuple):
    node: NICNode
    seen_at: float
    """When this process saw the last sign of life. Only this may time a lease."""
    sent_at: float
    """The same, but for one that was there at the start, by what the node's clock said."""

    @property
    def unchanged_for(self) -> float:
        return time.monotonic() - self.seen_at


class Hearing:
    def __init__(self, nic_nodes: Informer[NICNode]) -> None:
        self._heard: dict[str, Heard] = {}
        self._silent: tuple[float, frozenset[str]] = 0.0, frozenset()
        nic_nodes.listen(self._on_node)

    @classmethod
    def of_process(cls, informers: Informers) -> Self:
        return cls(informers(NICNode))

    def of(self, node: str) -> Heard | None:
        return self._heard.get(node)

    def everyone(self) -> list[Heard]:
        return list(self._heard.values())

    def silent(self) -> frozenset[str]:
        """The nodes whose daemon is taken to be down."""
        at, (until, names) = time.monotonic(), self._silent
        if at >= until:
            heard = self.everyone()
            names = frozenset(h.node.name for h in heard if h.node.is_down_after(at - h.sent_at))
            self._silent = at + _REUSED_SECONDS, names
        return names

    def _on_node(self, old: NICNode | None, new: NICNode | None) -> None:
        at = time.monotonic()
        if new is None:
            self._heard.pop(old.name if old else "", None)
        elif old is None:
            self._heard[new.name] = Heard(new, at, at - max(new.silence(now()), 0))
        elif old.status.heartbeat == new.status.heartbeat:
            self._heard[new.name] = self._heard[new.name]._replace(node=new)
            if new.status.lease_seconds:  # Whoever wrote, the lease is timed by the version.
                self._heard[new.name] = self._heard[new.name]._replace(seen_at=at)
        else:
            self._heard[new.name] = Heard(new, at, at)
        if not (old and new) or old.name in self._silent[1] or new.has_lapsed:
            self._silent = 0.0, self._silent[1]
