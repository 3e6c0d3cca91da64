"""Ending the heartbeat term of a node that has been silent for longer than its leases (rule 13)."""

import time

from podnic.controller.context import Context
from podnic.controller.reconcilers.base import Reconciler
from podnic.controller.view import View
from podnic.model.base import Key
from podnic.model.lifecycle import failover
from podnic.model.objects.nic_node import NICNode

MARGIN_SECONDS = 5.0
"""The kernel removes an expired address a little late."""
RECOVERY_SECONDS = 15.0
"""After an outage, a daemon may need this long to give up on a request and send another."""


def time_left(patience: float, silence: float, in_touch_for: float) -> float:
    """While this process could not hear, a node's silence said nothing."""
    return max(patience - silence, min(patience, RECOVERY_SECONDS) - in_touch_for)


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
        if (left := time_left(silence, time.monotonic() - at, self.context.in_touch_for())) > 0:
            return left
        ended = node.with_status(term=node.status.term + 1, lease_seconds=0)
        if self.store.has_cluster:
            held = self.view.claims_by_holder_node[node.name]
            ended = ended.with_status(lapse=failover.lapse_of(node, held))
        # On the version that was timed: a heartbeat that the view has not shown yet fails this.
        self.store.update_status(ended)
        message = f"no heartbeat for {silence:g} s, so its leased addresses are free to move"
        self.events.warning(node, "TermEnded", message)
        return None

    def _on_node(self, old: NICNode | None, new: NICNode | None) -> None:
        if new and new.status.lease_seconds > 0:
            counted = self._counted_as_standby(new)
            self._last_heard[new.key] = (new, time.monotonic() - counted)
            self.queue.add(new.key, new.status.lease_seconds - counted)
        elif old:
            self._last_heard.pop(old.key, None)

    def _counted_as_standby(self, node: NICNode) -> int:
        """The last leader may have died with this very node."""
        heard = self.view.hearing.of(node.name)
        return int(heard.unchanged_for) if heard and heard.node == node else 0
