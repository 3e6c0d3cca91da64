"""Everything that one round of decisions is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from podnic.controller.cloud import timing
from podnic.controller.cloud.backoff import Scope
from podnic.controller.cloud.memory import Memory, NICState, Survey
from podnic.ipam.selection.catalog import Catalog
from podnic.model.kube.core import Node
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_network import NICS_PER_VM, NICS_PER_VXNET
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet


def cloud_id(vxnet: VxNet) -> str:
    return vxnet.spec.qingcloud.id if vxnet.spec.qingcloud else ""


@dataclass(frozen=True)
class World:
    """The objects may be out of date, so a step confirms what it relies on."""

    now: float
    memory: Memory
    catalog: Catalog
    claims: Mapping[str, NICClaim]
    """By UID."""
    nics: Sequence[CloudNIC]
    nic_nodes: Mapping[str, NICNode]
    nodes: Mapping[str, Node] | None
    """None without a cluster."""

    @property
    def pools(self) -> Mapping[str, IPPool]:
        return self.catalog.pools

    @cached_property
    def vxnets(self) -> dict[str, VxNet]:
        """The valid cloud VxNets."""
        every = self.catalog.vxnets.values()
        return {each.name: each for each in every if each.spec.qingcloud and not each.problems()}

    @cached_property
    def instances(self) -> dict[str, str]:
        """Each node's VM."""
        named = ((name, node.spec.instance_id) for name, node in self.nic_nodes.items())
        return {name: instance for name, instance in named if instance}

    @cached_property
    def served(self) -> set[str]:
        """The UIDs of the claims that have a CloudNIC with an address."""
        return {nic.spec.claim.uid for nic in self.nics if nic.spec.claim and nic.status.address}

    def node_of(self, instance: str) -> str:
        return next((node for node, each in self.instances.items() if each == instance), "")

    def nic_state(self, nic: CloudNIC) -> NICState:
        return self.memory.states[nic.uid]

    def survey(self, vxnet: VxNet) -> Survey:
        return self.memory.survey(cloud_id(vxnet))

    def claim_of(self, nic: CloudNIC) -> NICClaim | None:
        return self.claims.get(nic.spec.claim.uid) if nic.spec.claim else None

    def blocked(self, urgent: bool, *scopes: Scope) -> bool:
        return self.memory.backoffs.block(scopes, self.now, urgent)

    def paused(self, nic: CloudNIC) -> bool:
        """After a restore the objects may be wrong, so a paused pool's NICs are left alone."""
        pool = self.pools.get(nic.pool)
        return bool(pool and pool.spec.paused)

    def evicting(self, nic: CloudNIC) -> bool:
        """Whether the NIC is to be taken from a holder whose pod is gone."""
        claim, since = self.claim_of(nic), self.nic_state(nic).pod_gone_since
        if since is None or claim is None or claim.status.holder is None:
            return False
        wanted = claim.status.wanted_by
        elsewhere = wanted is not None and wanted.node != claim.status.holder.node
        return elsewhere or self.now >= since + timing.ABANDONED

    def target(self, nic: CloudNIC) -> str:
        """The node that the NIC should be on, or "" for none."""
        claim = self.claim_of(nic)
        if claim and claim.status.holder:
            return "" if self.evicting(nic) else claim.status.holder.node
        return "" if is_doomed(nic) else nic.spec.node

    def in_place(self, nic: CloudNIC) -> bool:
        target = self.target(nic)
        return nic.is_on(target) if target else nic.status.phase == "Detached"

    def slots(self, node: str) -> int:
        foreign = self.memory.foreign_nics.get(self.instances.get(node, ""), 0)
        return max(0, NICS_PER_VM - 1 - foreign)

    def occupants(self, node: str) -> list[CloudNIC]:
        return self._by_node.get(node, [])

    def capacity(self, vxnet: VxNet) -> int:
        return NICS_PER_VXNET - len(self.survey(vxnet).foreign or ())

    def room(self, vxnet: VxNet) -> int:
        """How many more NICs can be created."""
        mine = (nic for nic in self.nics if nic.spec.vxnet == vxnet.name)
        return self.capacity(vxnet) - sum(nic.status.phase != "Pending" for nic in mine)

    @cached_property
    def _by_node(self) -> dict[str, list[CloudNIC]]:
        found: dict[str, list[CloudNIC]] = {}
        for nic in self.nics:
            found.setdefault(nic.status.node, []).append(nic)
        return found


def is_doomed(nic: CloudNIC) -> bool:
    """A deleted CloudNIC serves its claim for as long as that lives."""
    return nic.deleting and nic.spec.claim is None


def is_urgent(nic: CloudNIC) -> bool:
    return nic.spec.claim is not None


def is_in_use(nic: CloudNIC, claim: NICClaim | None) -> bool:
    """Whether a sandbox may have the link. The status alone could be a stale Describe's doing."""
    if claim is None or claim.status.holder is None:
        return False
    return nic.spec.plugged_epoch == claim.status.epoch or nic.is_on(claim.status.holder.node)


def nic_scope(nic: CloudNIC) -> Scope:
    return "nic", nic.uid


def network_scope(vxnet: VxNet) -> Scope:
    """By the cloud's id, so that a VxNet that is made again with the right one starts afresh."""
    return "network", cloud_id(vxnet)
