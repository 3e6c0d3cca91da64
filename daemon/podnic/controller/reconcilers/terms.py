"""Ending the heartbeat term of a node that has been silent for longer than its leases (rule 13)."""

import time

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.model.base import Key
from podnic.model.objects.nic_node import NICNode

MARGIN_SECONDS = 5.0
"""The kernel removes an expired address a little late."""


class Terms(Reconciler):
    NAME = "terms"

    def __init__(self, context: Context, view: View) -> None:
        super().__init__(context, view)
        self._last_heard: dict[Key, tuple[NICNode, float]] = {}

    def listen(self) -> None:
        self.view.nic_nodes.listen(self._on_node)

    def reconcile(self, key: Key) -> float | None:
        if (heard := self._last_heard.get(key)) is None:
            return None
        node, at = heard
        silence = node.status.lease_seconds + MARGIN_SECONDS
        if (left := at + silence - time.monotonic()) > 0:
            return left
        # On the version that was timed: a heartbeat that the view has not shown yet fails this.
        self.store.update_status(node.with_status(term=node.status.term + 1, lease_seconds=0))
        message = f"no heartbeat for {silence:g} s, so its leased addresses are free to move"
        self.events.warning(node, "TermEnded", message)
        return None

    def _on_node(self, old: NICNode | None, new: NICNode | None) -> None:
        if new and new.status.lease_seconds > 0:
            self._last_heard[new.key] = (new, time.monotonic())
            self.queue.add(new.key, new.status.lease_seconds)
        elif old:
            self._last_heard.pop(old.key, None)
