"""A store whose cached lists come from the leader's view, so that binding a claim makes none."""

from collections import deque
from typing import Any

from podnic.controller.context import Context
from podnic.controller.guarded_store import GuardedStore
from podnic.controller.view import View
from podnic.model.objects.allocation import (
    CHUNK_LABEL,
    OWNER_LABEL,
    POOL_LABEL,
    RESTING_LABEL,
    Allocation,
)
from podnic.store.protocol import EVERYTHING, R, Selector

_REMEMBERED = 256


class ViewedStore(GuardedStore):
    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context.store, lambda: None)
        self._context, self._view = context, view
        self._by_chunk = view.allocations.index(
            lambda each: [each.metadata.labels.get(CHUNK_LABEL)]
        )
        self._created: deque[tuple[str | None, Allocation]] = deque(maxlen=_REMEMBERED)
        """A retry must find the lock that its first try made, which the view may not show yet."""

    def create(self, item: R, *, durable: bool = True) -> R:
        created = super().create(item, durable=durable)
        if isinstance(created, Allocation):
            self._created.append((created.metadata.labels.get(OWNER_LABEL), created))
        return created

    def list(
        self, kind: type[R], selector: Selector = EVERYTHING, *, stale_ok: bool = False
    ) -> list[R]:
        if not (stale_ok and self.has_cluster) or selector != Selector(labels=selector.labels):
            return super().list(kind, selector, stale_ok=stale_ok)
        labels, view = selector.labels, self._view
        if kind is not Allocation:
            near: list[Any] = self._context.informer(kind).items()
        elif OWNER_LABEL in labels:
            uid = labels[OWNER_LABEL]
            near = [each for owner, each in self._created.copy() if owner == uid]
            near += view.allocations_by_owner[uid]
        elif RESTING_LABEL in labels:
            near = [*view.resting_by_pool[labels.get(POOL_LABEL)]]
        else:
            near = [*self._by_chunk[labels[CHUNK_LABEL]]]
        found = {each.key: each for each in near if labels.items() <= each.metadata.labels.items()}
        return [found[key] for key in sorted(found)]
