"""The leader's picture of the store. It says where to look; what is freed is read afresh."""

from podnic.controller.context import Context
from podnic.ipam.allocation import locks
from podnic.ipam.selection.catalog import Catalog
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.informer import Index


class View:
    def __init__(self, context: Context) -> None:
        in_cluster = context.store.has_cluster
        self.vxnets = context.informer(VxNet)
        self.pools = context.informer(IPPool)
        self.reservations = context.informer(IPReservation)
        self.claims = context.informer(NICClaim)
        self.allocations = context.informer(Allocation)
        self.cloud_nics = context.informer(CloudNIC)
        self.nic_nodes = context.informer(NICNode)
        self.nodes = context.informer(Node) if in_cluster else None
        self.pods = context.informer(Pod) if in_cluster else None

        self.allocations_by_pool = Index(self.allocations, lambda each: [each.spec.pool])
        self.resting_by_pool = Index(
            self.allocations, lambda each: [each.spec.pool] if each.is_resting else []
        )
        self.reservations_by_ip = Index(self.reservations, lambda each: map(str, each.ips))
        self.allocations_by_owner = Index(
            self.allocations, lambda each: [each.owner.uid] if each.owner else []
        )
        self.claims_by_lock = Index(
            self.claims, lambda each: [lock.name for lock in locks.needed_by(each)]
        )
        self.claims_by_holder_node = Index(
            self.claims, lambda each: [each.status.holder.node] if each.status.holder else []
        )
        self.unheld_claims_by_pool = Index(
            self.claims, lambda each: [] if each.status.holder else each.status.pools
        )
        self._catalog: tuple[object, Catalog] = None, Catalog((), ())

    def catalog(self) -> Catalog:
        pools, vxnets, reserved = self.pools.items(), self.vxnets.items(), self.reservations.items()
        # A pool's counts change all the time, and mean nothing to who may have an address.
        inputs = vxnets, [(each.uid, each.metadata.generation) for each in (*pools, *reserved)]
        known, catalog = self._catalog
        if inputs != known:
            catalog = Catalog(pools, vxnets, reservations=reserved)
            self._catalog = inputs, catalog
        return catalog
