"""What must be true after every store call, and what must be true once all is at rest."""

from podnic.model.addressing import macs
from podnic.model.annotations import TRANSFERRED_FROM
from podnic.model.values import host_of


class Violation(AssertionError):
    pass


def require(truth, complaint):
    if not truth:
        raise Violation(complaint)


def one_sandbox_per_address(sandboxes):
    users = {}
    for sandbox in sandboxes:
        for address in sandbox.addresses:
            first = users.setdefault(host_of(address), sandbox.container_id)
            require(first == sandbox.container_id, f"{address} is in {first} and another sandbox")


def nothing_in_use_is_freed(sandboxes, claims, allocations):
    """Either would let the next ADD make a duplicate."""
    held = {
        (claim.status.holder.container_id, address)
        for claim in claims
        if claim.status.holder
        for address in claim.status.addresses
    }
    for sandbox in (each for each in sandboxes if not each.was_forced):
        for address in sandbox.addresses:
            complaint = f"{sandbox.container_id} has {address} without a hold"
            require((sandbox.container_id, address) in held, complaint)
    owned = {(each.owner.uid, each.spec.address) for each in allocations if each.owner}
    for claim in claims:
        for address in claim.ips:
            complaint = f"claim {claim.name} has {address} without its Allocation"
            require((claim.uid, str(address)) in owned, complaint)


def claims_keep_what_they_have(before, after, is_owed):
    """`is_owed` says whether a claim's retention still runs."""
    current = {claim.uid: claim for claim in after}
    for old in (claim for claim in before if claim.status.addresses):
        new = current.get(old.uid)
        require(new or not is_owed(old), f"retained claim {old.name} was deleted")
        same = not new or (new.ips, _mac(new)) == (old.ips, _mac(old))
        require(same, f"claim {old.name} changed its addresses or MAC")


def _mac(claim):
    """While another plugin makes the link, the claim shows none."""
    return claim.status.mac or macs.derive(claim.status.vxnet, claim.ips)


def kept_addresses_stay_with_their_workload(sandboxes, resting, reserved):
    """No delay ever passes here. `reserved` has the pod that may have each address."""
    users = dict(reserved)
    for sandbox in sandboxes:
        for address in {str(host_of(each)) for each in getattr(sandbox, "served", ())}:
            if address in resting or address in reserved:
                first = users.setdefault(address, sandbox.pod)
                require(first == sandbox.pod, f"{address} is kept for {first}, not {sandbox.pod}")


def a_transfer_lets_no_third_in(claims, allocations):
    owners = {each.spec.address: each.owner and each.owner.uid for each in allocations}
    for claim in claims:
        if origin := claim.metadata.annotations.get(TRANSFERRED_FROM):
            for address in claim.spec.ips:
                is_kept = owners.get(address) in (claim.uid, origin.rpartition("/")[2])
                require(is_kept, f"{address} got loose on its way to claim {claim.name}")


def a_migration_goes_to_the_guest(before, after, sandboxes):
    with_guest = {each.container_id for each in sandboxes if each.has_guest}
    standbys = {c.uid: c.status.standby.holder.container_id for c in before if c.status.standby}
    for claim in after:
        if (holder := claim.status.holder) and holder.container_id == standbys.get(claim.uid):
            require(holder.container_id in with_guest, f"{holder.container_id} has no guest")


def nothing_leaked(claims, allocations):
    """For when every pod has had its DEL, and every idle time has passed."""
    for claim in claims:
        require(claim.status.holder is None, f"claim {claim.name} is still held")
        require(claim.retain == "always" and not claim.deleting, f"claim {claim.name} is left over")
    owners = {claim.uid: claim for claim in claims}
    for each in (each for each in allocations if not each.is_resting):
        owner = owners.get(each.owner.uid)
        needed = owner and (not owner.ips or each.spec.address in map(str, owner.ips))
        require(needed, f"{each.spec.address} is allocated to nobody who needs it")
