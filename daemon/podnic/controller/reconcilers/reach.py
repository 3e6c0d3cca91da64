"""Telling each VxNet how many nodes reach it, and why none does."""

from podnic.controller.reconcilers.base import Reconciler
from podnic.model.base import Key
from podnic.model.objects import readiness
from podnic.model.objects.nic_node import NICNode

_SECONDS_PER_NODE = 0.06
"""Every daemon receives each write of a VxNet, so a larger cluster gathers changes for longer."""


def _reported(node: NICNode | None) -> object:
    return node and ([each.name for each in node.status.vxnets], node.status.unreachable)


class Reachability(Reconciler):
    NAME = "reach"

    def listen(self) -> None:
        self.view.vxnets.listen(lambda old, new: self.enqueue([new], self._pause()))
        self.view.nic_nodes.listen(self._on_node)

    def reconcile(self, key: Key) -> None:
        vxnet, nodes = self.view.vxnets.get(key.name), self.view.nic_nodes.items()
        if vxnet and nodes and (judged := readiness.with_reach(vxnet, nodes)) != vxnet:
            self.store.update_status(judged)

    def _on_node(self, old: NICNode | None, new: NICNode | None) -> None:
        if _reported(old) != _reported(new):
            self.enqueue(self.view.vxnets.items(), self._pause())

    def _pause(self) -> float:
        return 1 + _SECONDS_PER_NODE * len(self.view.nic_nodes.items())
