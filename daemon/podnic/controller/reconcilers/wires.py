"""Telling each VxNet which others share its wire, from what all nodes have found."""

from podnic.controller.reconcilers.base import Reconciler
from podnic.ipam.selection.catalog import Catalog
from podnic.model.addressing.wires import SETTLE_DOUBT
from podnic.model.base import Key
from podnic.model.objects.nic_node import NICNode, Reach
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet

_ALL = Key("", "")
_GATHER_SECONDS = 0.2


def _links(node: NICNode | None) -> tuple[tuple[str, str], ...]:
    return tuple((each.name, each.link) for each in node.status.vxnets) if node else ()


class Wires(Reconciler):
    NAME = "wires"

    def listen(self) -> None:
        self.view.vxnets.listen(lambda old, new: self.queue.add(_ALL, _GATHER_SECONDS))
        self.view.pools.listen(self._on_pool)
        self.view.nic_nodes.listen(self._on_node)

    def reconcile(self, key: Key) -> None:
        vxnets = self.view.vxnets.items()
        kinds_of_node = {_links(node) for node in self.view.nic_nodes.items()}
        reaches = [[Reach(name=name, link=link) for name, link in each] for each in kinds_of_node]
        # An earlier finding is no evidence: the VxNet may have been edited since.
        unjudged = (each.with_status(same_wire=()) for each in vxnets)
        catalog = Catalog(self.view.pools.items(), unjudged, reaches)
        for vxnet in vxnets:
            self._publish(vxnet, catalog)

    def _publish(self, vxnet: VxNet, catalog: Catalog) -> None:
        wire = catalog.wire(vxnet.name)
        conditions = wire.set_in(vxnet.status.conditions)
        if (wire.same, conditions) != (vxnet.status.same_wire, vxnet.status.conditions):
            self.store.update_status(vxnet.with_status(same_wire=wire.same, conditions=conditions))
            if wire.unknown:
                self.events.warning(vxnet, "SubnetsOverlap", f"{wire.doubt}; {SETTLE_DOUBT}")

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if not (old and new and old.spec == new.spec):
            self.queue.add(_ALL, _GATHER_SECONDS)

    def _on_node(self, old: NICNode | None, new: NICNode | None) -> None:
        if _links(old) != _links(new):
            self.queue.add(_ALL, _GATHER_SECONDS)
