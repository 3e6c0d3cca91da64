"""Each VxNet's finalizer and Ready condition."""

from podnic.controller.reconcilers.base import Reconciler
from podnic.ipam.claiming import deletion
from podnic.model.base import Key
from podnic.model.objects import readiness
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool

_GATHER_SECONDS = 1.0


class VxNets(Reconciler):
    NAME = "vxnets"

    def listen(self) -> None:
        self.view.vxnets.listen(lambda old, new: self.enqueue([new]))
        self.view.pools.listen(self._on_pool)
        self.view.claims.follow(self._on_claim)
        self.view.nic_nodes.listen(self._on_nic_node)

    def reconcile(self, key: Key) -> None:
        vxnet = self.view.vxnets.get(key.name)
        if vxnet is None:
            return
        if vxnet.deleting:
            if not (reason := deletion.finish_deletion(self.store, vxnet)):
                return
            self.events.normal(vxnet, "DeletionWaits", f"kept while {reason}")
        elif vxnet != deletion.protected(vxnet):
            vxnet = self.store.update(deletion.protected(vxnet))
        state = readiness.of_vxnet(vxnet)
        conditions = state.set_in(vxnet.status.conditions)
        if conditions != vxnet.status.conditions:
            self.store.update_status(vxnet.with_status(conditions=conditions))
            if state.is_fault:
                self.events.warning(vxnet, state.reason, state.message)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        vxnet = self.view.vxnets.get(old.status.vxnet) if old and not new else None
        if vxnet and vxnet.deleting:
            self.queue.add(vxnet.key, _GATHER_SECONDS)

    def _on_nic_node(self, old: NICNode | None, new: NICNode | None) -> None:
        if old and old.status.reconciled_at != (new and new.status.reconciled_at):
            self.enqueue(each for each in self.view.vxnets.items() if each.deleting)

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if old and not (new and new.spec.vxnet == old.spec.vxnet):
            self.enqueue([self.view.vxnets.get(old.spec.vxnet)])
