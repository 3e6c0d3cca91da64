"""The policies of the namespaces that have pods here, and the peers that those policies name."""

import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from podnic.features.policy_tables import Members, member_key
from podnic.model.kube.network_policy import MultiNetworkPolicy, NetworkPolicy
from podnic.model.objects.peer_slice import GROUP_LABEL, PeerSlice
from podnic.policy import rules
from podnic.policy.membership import parse_members
from podnic.policy.rules import Policy
from podnic.store.informer import Informer
from podnic.store.protocol import NotServed, Selector, Store

LINGER_SECONDS = 60.0
"""A watch outlasts its last pod, which may be about to restart."""
UNSERVED_SECONDS = 10.0
"""How often to look whether MultiNetworkPolicy has been installed."""
GROUPS_PER_WATCH, MOST_WATCHES = 200, 16


class Scope(NamedTuple):
    kind: type[NetworkPolicy]
    namespace: str


class PolicyWatches:
    def __init__(self, store: Store, changed: Callable[[], None]) -> None:
        self._store, self._changed = store, changed
        self._lock = threading.Lock()
        self._informers: dict[Scope, Informer[NetworkPolicy]] = {}
        self._known: dict[Scope, tuple[list[NetworkPolicy], list[Policy]]] = {}
        self._unserved: dict[Scope, float] = {}
        self._used_at: dict[Scope, float] = {}

    def watched(self, scope: Scope) -> list[Policy] | None:
        """None until they are known. The very same list for as long as none changes."""
        with self._lock:
            self._used_at[scope] = time.monotonic()
            informer = self._informers.get(scope)
            if informer and informer.synced.is_set():
                stored, known = informer.items(), self._known.get(scope)
                if known is None or known[0] != stored:  # The same objects compare at once.
                    known = self._known[scope] = stored, _read(stored)
                return known[1]
            return [] if scope in self._unserved else None

    def read(self, scope: Scope) -> list[Policy]:
        """Afresh. From then on, `watched` gives nothing older."""
        selector = Selector(scope.namespace)
        try:
            stored = self._store.list(scope.kind, selector)
        except NotServed:
            if scope.kind is not MultiNetworkPolicy:
                raise
            with self._lock:
                self._close(scope)
                self._unserved[scope] = self._used_at[scope] = time.monotonic()
            self._changed()
            return []
        with self._lock:
            self._used_at[scope] = time.monotonic()
            informer = self._informers.get(scope)
            if informer is None or (
                informer.synced.is_set() and _versions(informer.items()) != _versions(stored)
            ):
                self._close(scope)
                self._informers[scope] = informer = Informer(
                    self._store, scope.kind, selector, self._changed
                )
        return _read(stored)

    def keep(self, scopes: Collection[Scope]) -> None:
        """Watch these, and no others for long."""
        now = time.monotonic()
        with self._lock:
            self._used_at |= dict.fromkeys(scopes, now)
            for scope in [s for s, at in self._used_at.items() if at + LINGER_SECONDS < now]:
                del self._used_at[scope]
                self._close(scope)
            due = [
                scope
                for scope in scopes
                if scope not in self._informers
                and self._unserved.get(scope, -UNSERVED_SECONDS) + UNSERVED_SECONDS < now
            ]
        for scope in due:
            self.read(scope)

    def close(self) -> None:
        with self._lock:
            for scope in list(self._informers):
                self._close(scope)

    def _close(self, scope: Scope) -> None:
        self._unserved.pop(scope, None)
        self._known.pop(scope, None)
        if informer := self._informers.pop(scope, None):
            informer.close()


def _read(stored: Iterable[NetworkPolicy]) -> list[Policy]:
    return [rules.read(each) for each in sorted(stored, key=lambda each: each.name)]


def _versions(stored: Iterable[NetworkPolicy]) -> set[str]:
    return {each.metadata.resource_version for each in stored}


class PeerWatches:
    """Each batch of new groups gets a watch, so that none that is known is listed again."""

    def __init__(self, store: Store, changed: Callable[[], None]) -> None:
        self._store, self._changed = store, changed
        self._batches: dict[frozenset[str], Informer[PeerSlice]] = {}
        self._used_at: dict[str, float] = {}
        self._stale: set[str] = set()
        self._lock = threading.Lock()
        self._members: dict[tuple[str, int], frozenset[bytes]] = {}
        self._keys: dict[str, dict[str, tuple[PeerSlice, dict[int, set[bytes]]]]] = {}
        """By group and slice: the slice as last read, and its keys by IP version."""
        self.listed: set[str] = set()
        """The groups of which the store has answered."""
        self.complete: set[str] = set()
        """Those of which the controller has written every slice."""

    def keep(self, groups: Collection[str]) -> None:
        now = time.monotonic()
        used = self._used_at | dict.fromkeys(groups, now)
        self._used_at = {name: at for name, at in used.items() if now < at + LINGER_SECONDS}
        for batch in [each for each in self._batches if self._used_at.keys().isdisjoint(each)]:
            self._batches.pop(batch).close()
        if len(self._batches) >= MOST_WATCHES + len(self._used_at) // GROUPS_PER_WATCH:
            for batch in sorted(self._batches, key=len)[: MOST_WATCHES // 2]:
                self._batches.pop(batch).close()
        new = sorted(self._used_at.keys() - frozenset().union(*self._batches))
        for start in range(0, len(new), GROUPS_PER_WATCH):
            batch = frozenset(new[start : start + GROUPS_PER_WATCH])
            selector = Selector(among={GROUP_LABEL: batch})
            self._batches[batch] = Informer(self._store, PeerSlice, selector, self._changed)
            self._batches[batch].listen(self._on_slice)
            with self._lock:
                self._stale |= batch
        for name in self._keys.keys() - self._used_at.keys():
            self._forget(name)

    def members(self) -> Members:
        """A group that has not changed keeps the very same sets."""
        for batch, informer in self._batches.items():
            if not informer.synced.is_set():
                continue
            with self._lock:
                stale = (
                    (self._stale | (self._used_at.keys() - self.listed))
                    & batch
                    & self._used_at.keys()
                )
                self._stale -= batch
            slices: dict[str, list[PeerSlice]] = {name: [] for name in stale}
            for each in informer.items() if stale else ():
                slices.get(each.group, []).append(each)
            for name, found in slices.items():
                self._refresh(name, found)
        return self._members

    def close(self) -> None:
        for informer in list(self._batches.values()):
            informer.close()

    def _refresh(self, group: str, slices: list[PeerSlice]) -> None:
        known, current = self._keys.get(group, {}), {}
        for each in slices:
            old = known.get(each.name)
            current[each.name] = old if old and old[0] is each else (each, _keys_of(each))
        self._keys[group] = current
        for version in (4, 6):
            keys = frozenset[bytes]().union(*(keys[version] for _, keys in current.values()))
            if keys != self._members.get((group, version)):
                self._members[group, version] = keys
        self.listed.add(group)
        if group in current:
            self.complete.add(group)
        else:
            self.complete.discard(group)

    def _forget(self, group: str) -> None:
        del self._keys[group], self._members[group, 4], self._members[group, 6]
        self.listed.discard(group)
        self.complete.discard(group)

    def _on_slice(self, old: PeerSlice | None, new: PeerSlice | None) -> None:
        with self._lock:
            self._stale.update(each.group for each in (old, new) if each)


def _keys_of(stored: PeerSlice) -> dict[int, set[bytes]]:
    keys: dict[int, set[bytes]] = {4: set(), 6: set()}
    for ip, port in parse_members(stored.spec.members):
        keys[ip.version].add(member_key(ip, port))
    return keys
