"""An IP address or MAC: who has it, or else whether anybody could."""

from collections.abc import Iterator

from podnic.cli.explain import claims
from podnic.cli.explain.report import Fact, Section
from podnic.cli.views import times
from podnic.ipam.allocation import orphans
from podnic.ipam.selection.catalog import Catalog
from podnic.model import values
from podnic.model.base import now
from podnic.model.errors import InvalidRequest
from podnic.model.lifecycle import resting
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.store.protocol import Store


def describe_ip(store: Store, address: values.IP) -> list[Section]:
    catalog = Catalog.read(store)
    pools = catalog.pools.values()
    sound = [pool for pool in pools if not catalog.problems[pool.name]]
    sections: list[Section] = []
    for vxnet in sorted({pool.spec.vxnet for pool in pools}):
        title = f"Address {address} on VxNet {vxnet}"
        around = [pool for pool in sound if pool.spec.vxnet == vxnet and address in pool.subnet]
        if allocation := store.get(Allocation, allocation_name(vxnet, address)):
            sections += _owned(store, title, allocation, catalog)
        elif around:
            facts = list(_unowned(store, address, around, catalog))
            sections.append(Section(f"{title}: not allocated", facts))
    if not sections:
        raise InvalidRequest(f"{address} is in no pool's subnet", fix="see `podnic get pools`")
    return sections


def describe_mac(store: Store, mac: str) -> list[Section]:
    found = [claim for claim in store.list(NICClaim) if claim.status.mac == mac]
    if not found:
        raise InvalidRequest(f"no claim has the MAC {mac}", fix="see `podnic get claims -A`")
    return [claims.describe(store, claim) for claim in found]


def _owned(store: Store, title: str, allocation: Allocation, catalog: Catalog) -> Iterator[Section]:
    spec = allocation.spec
    facts = list(_reserved(spec.vxnet, values.parse_ip(spec.address), catalog))
    if spec.next:
        facts.append(("Next", f"claim {spec.next.key}, whose pod preempts, or by a transfer"))
    nic = store.get(CloudNIC, spec.cloud_nic.name) if spec.cloud_nic else None
    owner = spec.claim or (nic.spec.claim if nic else None)
    claim = store.get(NICClaim, owner.name, owner.namespace) if owner else None
    if allocation.is_resting and spec.rest:
        left = resting.seconds_left(allocation, catalog.pools.get(spec.pool), now())
        freed = (
            f"by claim {spec.rest.namespace}/{spec.rest.claim} at {times.moment(spec.rest.since)}"
        )
        wait = f"other workloads, for {times.span(min(left, 10**9))} more (reuseDelay)"
        yield Section(f"{title}: resting", [*facts, ("Freed", freed), ("Kept from", wait)])
    elif orphans.is_orphan(allocation, nic or claim):
        fix = f"the controller frees it; or run `podnic delete allocation {allocation.name}`"
        yield Section(f"{title}: left over from an owner that is gone", [("Waiting", fix)])
    elif claim:
        yield Section(f"{title}: allocated to claim {claim.key}", facts)
        yield claims.describe(store, claim)
    elif nic:
        place = f"on node {nic.status.node}" if nic.status.node else "on no node"
        yield Section(f"{title}: on the spare CloudNIC {nic.name}, {place}", facts)
    else:
        yield Section(f"{title}: reserved by Allocation {allocation.name}", facts)


def _reserved(vxnet: str, address: values.IP, catalog: Catalog) -> Iterator[Fact]:
    for found in catalog.reservations_of(vxnet, address):
        whom = f"namespace {found.spec.namespace}" if found.spec.namespace else "nobody"
        note = f" ({found.spec.note})" if found.spec.note else ""
        yield "Reserved", f"for {whom}, by reservation {found.name}{note}"


def _unowned(
    store: Store, address: values.IP, pools: list[IPPool], catalog: Catalog
) -> Iterator[Fact]:
    vxnet = pools[0].spec.vxnet
    for twin in catalog.wire(vxnet).same:
        if store.get(Allocation, allocation_name(twin, address)):
            yield "Wire", f"it is taken on VxNet {twin}, which is the same wire"
            return
    for node in store.list(NICNode):
        if address in map(values.host_of, node.spec.addresses):
            yield "Node", f"it is node {node.name}'s own, and is never handed out"
            return
    yield from (reserved := list(_reserved(vxnet, address, catalog)))
    for pool in () if reserved else pools:
        if address in catalog.offered(pool).space:
            yield "Pools", f"free in pool {pool.name}"
        elif address in pool.space:
            yield "Pools", f"in pool {pool.name}, but a closed pool keeps it"
        elif address in pool.hosts:
            yield "Pools", f"excluded from pool {pool.name}, or outside its ranges"
        else:
            yield "Pools", f"a gateway, network or broadcast address of pool {pool.name}"
    for name in {each.node for each in catalog.suspects(vxnet) if each.address == str(address)}:
        yield "Caution", f"node {name} may still use it, so its next pod probes first"
