"""Keeping claims and CloudNICs pointed at each other."""

from collections.abc import Iterator

from podnic.controller.cloud.planner.steps import Chore, Give, Request, StoreStep
from podnic.controller.cloud.world import World, is_doomed, nic_scope
from podnic.ipam.claiming.user_claims import wants_binding
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC

_STRIKES_BEFORE_PARKING = 6


def plan(world: World) -> Iterator[StoreStep]:
    named_by = {c.status.cloud_nic: c for c in world.claims.values() if c.status.cloud_nic}
    for nic in world.nics:
        rightful = named_by.pop(nic.name, None)
        if rightful and not nic.belongs_to(rightful):
            # A node wrote the claim back into a restored store.
            yield Give(nic, rightful, nic.spec.node)
        elif step := _chore(world, nic):
            yield step
    provided = {nic.spec.claim.uid for nic in world.nics if nic.spec.claim}
    names = {nic.name for nic in world.nics}
    for claim in world.claims.values():
        has_nic = claim.uid in provided or claim.status.cloud_nic in names
        if not has_nic and _needs_request(world, claim):
            yield Request(claim)


def is_unwanted(nic: CloudNIC, claim: NICClaim | None) -> bool:
    """Whether the claim that took the NIC is gone, has another, or now asks for something else."""
    if claim is None or not nic.belongs_to(claim):
        return True
    status = claim.status
    if status.cloud_nic:
        return status.cloud_nic != nic.name
    if status.addresses:
        carries = str(claim.ips[0]) in (nic.spec.ips if not nic.ip else (nic.ip,))
        return status.vxnet != nic.spec.vxnet or not carries
    return nic.status.phase == "Pending" and nic.spec.claim_generation != claim.metadata.generation


def _chore(world: World, nic: CloudNIC) -> Chore | None:
    claim, status = world.claim_of(nic), nic.status
    if nic.spec.claim is None:
        return Chore("finish", nic) if is_doomed(nic) and status.phase == "Pending" else None
    if claim is None or is_unwanted(nic, claim):
        return Chore("release", nic)
    if status.nic_id and (claim.status.cloud_nic, claim.status.mac) != (nic.name, status.nic_id):
        return Chore("bind", nic)
    # Without an address, a Pending one is being rebuilt, and the cloud has not been asked yet.
    off_the_vm = status.phase == "Detached" or (status.phase == "Pending" and status.address)
    if off_the_vm and world.evicting(nic) and not world.paused(nic):
        return Chore("fence", nic)
    hopeless = world.memory.backoffs.strikes(nic_scope(nic)) >= _STRIKES_BEFORE_PARKING
    if hopeless and status.phase == "Detached" and nic.spec.node and not claim.status.holder:
        return Chore("park", nic)
    return None


def _needs_request(world: World, claim: NICClaim) -> bool:
    status = claim.status
    if not status.addresses:
        return wants_binding(claim)
    # An address that another plugin set up keeps its link until its pod ends.
    on_foreign_link = status.holder is not None and not status.cloud_nic
    return status.vxnet in world.vxnets and not on_foreign_link and not claim.deleting
