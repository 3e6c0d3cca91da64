"""The CloudNICs as the controller sees and writes them."""

from collections.abc import Iterable
from typing import Any

from podnic.model.objects.cloud_nic import CloudNIC, CloudNICStatus
from podnic.store.protocol import Conflict, Gone, Store

_ATTEMPTS = 5


class WriteCache:
    """An informer lags, and a decision that missed the controller's own write would repeat it."""

    def __init__(self, store: Store) -> None:
        self.writes = 0
        self._store = store
        self._written: set[str] = set()

    def current(self, cached: Iterable[CloudNIC]) -> list[CloudNIC]:
        nics = {nic.name: nic for nic in cached}
        for name in sorted(self._written):
            fresh = self._store.get(CloudNIC, name)
            if fresh == nics.pop(name, None):
                self._written.remove(name)
            if fresh:
                nics[name] = fresh
        return sorted(nics.values(), key=lambda nic: nic.name)

    def touch(self, name: str) -> None:
        """Call this before a write: one that times out may still have happened."""
        self._written.add(name)
        self.writes += 1

    def swap(self, nic: CloudNIC) -> CloudNIC:
        self.touch(nic.name)
        return self._store.update(nic)

    def announce(self, nic: CloudNIC, **changes: Any) -> CloudNIC:
        """Store what the controller is about to do, unless anybody has changed the object."""
        self.touch(nic.name)
        return self._store.update_status(nic.with_status(**changes))

    def record(self, nic: CloudNIC, status: CloudNICStatus) -> CloudNIC:
        """Store what has happened, even if a daemon has changed the spec meanwhile."""
        if status == nic.status:
            return nic
        self.touch(nic.name)
        for _ in range(_ATTEMPTS):
            try:
                return self._store.update_status(nic.replace(status=status))
            except Conflict:
                fresh = self._store.get(CloudNIC, nic.name)
                if fresh is None or fresh.uid != nic.uid:
                    raise Gone(f"CloudNIC {nic.name} was removed") from None
                if fresh.status != nic.status:
                    raise
                nic = fresh
        raise Conflict(f"CloudNIC {nic.name} keeps changing")
