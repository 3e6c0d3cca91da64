"""Ending the holds of nodes that were declared dead, or whose term has ended."""

from podnic.controller.fencing import end_hold
from podnic.controller.reconcilers.base import Reconciler
from podnic.model.base import Key
from podnic.model.kube.core import Node
from podnic.model.objects.claim import FenceReason, Holder, NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.store.protocol import Store

_EXPLANATIONS = {
    "OutOfService": "is tainted out-of-service",
    "LeaseExpired": "was silent for longer than its lease",
}


def reason_to_fence(holder: Holder, node: Node | None, beat: NICNode | None) -> FenceReason | None:
    """A Node or NICNode that is missing proves nothing."""
    if node and node.out_of_service:
        return "OutOfService"
    if beat and holder.term is not None and holder.term < beat.status.term:
        return "LeaseExpired"
    return None


def fence_if_dead(store: Store, key: Key) -> NICClaim | None:
    """Read the claim, then the evidence, then swap on that claim's version (rule 9)."""
    claim = store.get(NICClaim, key.name, key.namespace)
    if claim is None or (holder := claim.status.holder) is None:
        return None
    node = store.get(Node, holder.node) if store.has_cluster else None
    beat = store.get(NICNode, holder.node) if holder.term is not None else None
    reason = reason_to_fence(holder, node, beat)
    return end_hold(store, claim, reason) if reason else None


class DeadNodes(Reconciler):
    NAME = "fencing"

    def listen(self) -> None:
        self.view.nic_nodes.listen(self._on_heartbeat)
        if self.view.nodes:
            self.view.nodes.listen(self._on_node)
        self.view.claims.follow(lambda old, new: self._suspect(new))

    def reconcile(self, key: Key) -> None:
        fenced = fence_if_dead(self.store, key)
        if fenced and (fence := fenced.status.fence):
            message = (
                f"ended the hold of pod {fenced.status.history[-1].pod}, because node {fence.node} "
                f"{_EXPLANATIONS[fence.reason]}; the next holder probes the wire first"
            )
            self.events.warning(fenced, "Fenced", message)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and new.out_of_service:
            self._suspect_all_on(new.name)

    def _on_heartbeat(self, old: NICNode | None, new: NICNode | None) -> None:
        if new and new.status.term != (old.status.term if old else 0):
            self._suspect_all_on(new.name)

    def _suspect_all_on(self, node: str) -> None:
        for claim in self.view.claims_by_holder_node[node]:
            self._suspect(claim)

    def _suspect(self, claim: NICClaim | None) -> None:
        if claim and (holder := claim.status.holder):
            node = self.view.nodes.get(holder.node) if self.view.nodes else None
            if reason_to_fence(holder, node, self.view.nic_nodes.get(holder.node)):
                self.queue.add(claim.key)
