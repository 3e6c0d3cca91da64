"""Deciding what a pod's interface looks like."""

from collections.abc import Iterator, Sequence

from podnic.ipam.selection.catalog import Catalog
from podnic.model import values
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.objects.claim import Fence, NICClaim
from podnic.model.objects.pool import IPPool, Route
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import InterfaceConfig

_DEFAULT_ROUTE = {4: "0.0.0.0/0", 6: "::/0"}


def plan_interface(
    name: str, claim: NICClaim, vxnet: VxNet, pools: Sequence[IPPool], host_cidrs: Sequence[str]
) -> InterfaceConfig:
    """A secondary interface gets no service path, and a default route only from `routes`."""
    is_primary = name == PRIMARY_INTERFACE
    via_node = vxnet.provider_spec.VIA_NODE
    pools = list(map(vxnet.provider_spec.as_seen_by_pods, pools))
    families = {pool.family for pool in pools}
    routes = {route.dst: route for pool in pools for route in _routes(pool, is_primary)}
    reachable = (cidr for cidr in host_cidrs if values.parse_network(cidr).version in families)
    leases = [pool.spec.lease_seconds for pool in pools if pool.spec.lease_seconds]
    return InterfaceConfig(
        name=name,
        mac="" if vxnet.assigns_addresses else claim.status.mac,
        mtu=vxnet.spec.mtu,
        addresses=claim.status.addresses,
        gateways=tuple(pool.spec.gateway for pool in pools if pool.spec.gateway),
        routes=tuple(routes.values()),
        host_cidrs=tuple(dict.fromkeys(reachable)) if is_primary and not via_node else (),
        via_node=via_node,
        lease_seconds=min(leases, default=None),
        source_check=any(pool.spec.source_check for pool in pools),
        guard=any(pool.spec.guard for pool in pools),
        keeps_to_link=not is_primary,
    )


def reason_to_probe(
    claim: NICClaim, pools: Sequence[IPPool], catalog: Catalog | None = None
) -> Fence | None:
    """Why somebody else may have the addresses of a claim that is about to be taken (rule 10)."""
    status, catalog = claim.status, catalog or Catalog(pools, ())
    if status.fence:
        return status.fence
    if not status.epoch:
        addresses = set(map(str, claim.ips))
        for suspect in catalog.suspects(status.vxnet):
            if suspect.address in addresses:
                return Fence(reason="Suspected", node=suspect.node)
    is_asked_for = not status.epoch and any(pool.spec.probe for pool in pools)
    is_in_doubt = catalog.wire(status.vxnet).is_in_doubt(claim.ips)
    return Fence(reason="FirstUse") if is_asked_for or is_in_doubt else None


def _routes(pool: IPPool, is_primary: bool) -> Iterator[Route]:
    gateway = pool.spec.gateway
    if gateway and is_primary:
        yield Route(dst=_DEFAULT_ROUTE[pool.family], gw=gateway)
    for route in pool.spec.routes:
        if route.dst != pool.spec.subnet or route.gw:
            yield Route(dst=route.dst, gw=pool.next_hop(route))
