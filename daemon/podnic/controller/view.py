"""The leader's picture of the store. It says where to look; what is freed is read afresh."""

from podnic.controller.context import Context
from podnic.controller.hearing import Hearing
from podnic.ipam.allocation import locks
from podnic.ipam.selection.catalog import Catalog
from podnic.model.addressing import macs
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import IP, parse_ip


def addresses_of(claim: NICClaim) -> list[IP | str]:
    """With its MAC, if that needs a lock."""
    status, ips = claim.status, claim.ips
    is_chosen = status.mac and status.mac != macs.derive(status.vxnet, ips)
    return [*ips, status.mac] if is_chosen else [*ips]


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

        self.allocations_by_pool = self.allocations.index(lambda each: [each.spec.pool])
        self.resting_by_pool = self.allocations.index(
            lambda each: [each.spec.pool] if each.is_resting else []
        )
        self.reservations_by_ip = self.reservations.index(lambda each: map(str, each.ips))
        self.allocations_by_owner = self.allocations.index(
            lambda each: [each.owner.uid] if each.owner else []
        )
        self.claims_by_address = self.claims.index(addresses_of)
        self.claims_by_holder_node = self.claims.index(
            lambda each: [each.status.holder.node] if each.status.holder else []
        )
        self.unheld_claims_by_pool = self.claims.index(
            lambda each: [] if each.status.holder else each.status.pools
        )
        self.claims_by_state = self.claims.index(_states)
        self.hearing = context.informers.derived(Hearing.of_process)
        self._catalog: tuple[object, Catalog] = None, Catalog((), ())

    def claims_needing(self, lock: Allocation) -> list[NICClaim]:
        spec = lock.spec
        found = self.claims_by_address[spec.address if lock.is_mac else parse_ip(spec.address)]
        return [c for c in found if any(each.name == lock.name for each in locks.needed_by(c))]

    def catalog(self) -> Catalog:
        pools, vxnets, reserved = self.pools.items(), self.vxnets.items(), self.reservations.items()
        # A pool's counts change all the time, and mean nothing to who may have an address.
        inputs = vxnets, [(each.uid, each.metadata.generation) for each in (*pools, *reserved)]
        known, catalog = self._catalog
        if inputs != known:
            catalog = Catalog(pools, vxnets, reservations=reserved)
            self._catalog = inputs, catalog
        return catalog


def _states(claim: NICClaim) -> list[str]:
    status = claim.status
    return [status.phase or "Pending", *["wanted"] * bool(status.holder and status.wanted_by)]
