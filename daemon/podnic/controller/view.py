"""The leader's picture of the store. It says where to look; what is freed is read afresh."""

from podnic.controller.context import Context
from podnic.controller.index import Index
from podnic.ipam import locks
from podnic.model.allocation import Allocation
from podnic.model.claim import NICClaim
from podnic.model.cloud_nic import CloudNIC
from podnic.model.cluster import Node, Pod
from podnic.model.nic_node import NICNode
from podnic.model.pool import IPPool
from podnic.model.vxnet import VxNet


class View:
    def __init__(self, context: Context) -> None:
        in_cluster = context.store.has_cluster
        self.vxnets = context.mirror(VxNet)
        self.pools = context.mirror(IPPool)
        self.claims = context.mirror(NICClaim)
        self.allocations = context.mirror(Allocation)
        self.cloud_nics = context.mirror(CloudNIC)
        self.nic_nodes = context.mirror(NICNode)
        self.nodes = context.mirror(Node) if in_cluster else None
        self.pods = context.mirror(Pod) if in_cluster else None

        self.allocations_by_pool = Index(self.allocations, lambda each: [each.spec.pool])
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
