"""Finding a mirror's objects by something other than their name, without a scan."""

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Generic

from podnic.model.base import Key
from podnic.store.mirror import Mirror
from podnic.store.protocol import R


class Index(Generic[R]):
    """Up to date by the time that the mirror's later listeners hear of a change."""

    def __init__(self, mirror: Mirror[R], terms_of: Callable[[R], Iterable[Hashable]]) -> None:
        self._terms_of = terms_of
        self._filed: dict[Hashable, dict[Key, R]] = {}
        self._lock = threading.Lock()
        mirror.listen(self._refile)

    def __getitem__(self, term: Hashable) -> list[R]:
        with self._lock:
            return list(self._filed.get(term, {}).values())

    def count(self, term: Hashable) -> int:
        with self._lock:
            return len(self._filed.get(term, ()))

    def _refile(self, old: R | None, new: R | None) -> None:
        with self._lock:
            if old:
                for term in set(self._terms_of(old)):
                    del self._filed[term][old.key]
                    if not self._filed[term]:
                        del self._filed[term]
            if new:
                for term in self._terms_of(new):
                    self._filed.setdefault(term, {})[new.key] = new
