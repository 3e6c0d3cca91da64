"""How a claim asks for a CloudNIC and is bound to it. Daemons and the controller both do this."""

import secrets

from podnic.ipam.selection.plans import Option
from podnic.model.errors import InvalidRequest
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC, CloudNICSpec, nic_name
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import parse_ip
from podnic.store.protocol import AlreadyExists, Store


def ipv6_refusal(pool: IPPool) -> str:
    return (
        f"pool {pool.name} is IPv6, and podnic gives cloud NICs only IPv4 addresses; "
        "use an IPv4 pool alone"
    )


def desired_nic(claim: NICClaim, option: Option, mac: str, node: str) -> CloudNICSpec:
    sources = [source for family in option.families for source in family]
    for source in sources:
        if source.pool.family != 4:
            raise InvalidRequest(ipv6_refusal(source.pool))
    return CloudNICSpec(
        vxnet=option.vxnet.name,
        pools=tuple(dict.fromkeys(source.pool.name for source in sources)),
        ips=tuple(dict.fromkeys(str(source.address) for source in sources if source.address)),
        adopt=mac or None,
        node=node,
        claim=claim.reference,
        claim_generation=claim.metadata.generation,
    )


def request(store: Store, vxnet: VxNet, desired: CloudNICSpec, name: str = "") -> CloudNIC:
    """Ask the controller for a NIC. Asking twice for the same thing gives the same object."""
    name = name or nic_name(vxnet, desired.replace(node="").model_dump_json())
    try:
        return store.create(CloudNIC.named(name, desired))
    except AlreadyExists:
        earlier = store.get(CloudNIC, name)
    if earlier and earlier.spec.claim == desired.claim:
        return earlier
    return store.create(CloudNIC.named(nic_name(vxnet, secrets.token_hex()), desired))


def bound_to(claim: NICClaim, nic: CloudNIC) -> NICClaim:
    status = nic.status
    return holds.bind(claim, nic.spec.vxnet, {status.address: status.pool}, status.nic_id, nic.name)


def heir_of(store: Store, nic: CloudNIC) -> str:
    """The UID of the preemptor's claim that a spare NIC's address is kept for, if any."""
    allocation = store.get(Allocation, allocation_name(nic.spec.vxnet, parse_ip(nic.ip)))
    return allocation.spec.next.uid if allocation and allocation.spec.next else ""
