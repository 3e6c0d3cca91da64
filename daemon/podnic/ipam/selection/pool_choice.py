"""Which pools a pod's request points to."""

import difflib

from podnic.ipam.selection.catalog import Catalog, WrongNode
from podnic.ipam.selection.network_request import Confinement, NetworkRequest
from podnic.ipam.selection.requester import Requester
from podnic.model.addressing.bounds import Bounds
from podnic.model.annotations import WHEREABOUTS_NETWORK
from podnic.model.errors import InvalidRequest
from podnic.model.objects.pool import IPPool, Range
from podnic.model.values import IP


class NoPool(InvalidRequest):
    """Nothing names a pool for this pod, and there is no default."""


def choose_pools(requester: Requester, requested: NetworkRequest, catalog: Catalog) -> list[IPPool]:
    """The pools that are open to the pod, best first. Never empty."""
    named = _named(requested, catalog)
    source = (
        requested.sources.get("pools")
        or requested.sources.get("vxnet")
        or requested.sources.get("ips")
    )
    refusals = {pool.name: catalog.closed(pool, requester) for pool in named}
    open_pools = [pool for pool in named if not refusals[pool.name]]
    # A pool for other nodes is a fallback elsewhere; naming another tenant's pool is a mistake.
    for refusal in sorted(
        filter(None, refusals.values()), key=lambda e: not isinstance(e, WrongNode)
    ):
        mistaken = requested.insists_on("pools") and not isinstance(refusal, WrongNode)
        if mistaken or not open_pools:
            raise refusal.about(source) if source else refusal
    return with_prefix_lengths(open_pools, requested, catalog)


def with_prefix_lengths(
    pools: list[IPPool], requested: NetworkRequest, catalog: Catalog
) -> list[IPPool]:
    """Leave out the pools that would give a fixed address another prefix length than it has."""
    for address in requested.prefixes.keys() & requested.ips:
        homes = [p for p in pools if not catalog.problems[p.name] and address in p.subnet]
        wrong = [pool for pool in homes if pool.subnet.prefixlen != requested.prefixes[address]]
        if homes and wrong == homes:
            raise InvalidRequest(
                f"pool {wrong[0].name} is {wrong[0].subnet}",
                fix=f"write {address}/{wrong[0].subnet.prefixlen}, or leave the prefix length out",
            ).about(requested.sources["ips"])
        pools = [pool for pool in pools if pool not in wrong]
    return pools


def contains(pool: IPPool, address: IP, requested: NetworkRequest, catalog: Catalog) -> bool:
    if catalog.problems[pool.name]:
        return False
    return address in (pool.hosts if requested.anywhere_in_subnet else pool.space)


def _named(requested: NetworkRequest, catalog: Catalog) -> list[IPPool]:
    if requested.pools:
        return [_find(name, requested.sources["pools"], catalog) for name in requested.pools]
    if requested.vxnet:
        return _on_vxnet(requested, catalog)
    if requested.confinement:
        confinement = requested.confinement
        return [_within(each, confinement, catalog) for each in confinement.bounds]
    defaults = catalog.defaults
    if requested.ips:
        return _around_addresses(requested, defaults, catalog)
    if not defaults:
        raise NoPool(
            "no pool is named and none is a default",
            fix='set spec.default on a pool, list "pools" in the CNI config, or annotate the pod '
            "with podnic.io/pool",
        )
    return defaults


def confined(pool: IPPool, confinement: Confinement) -> IPPool:
    """A valid pool, with what the config's range leaves out as exclusions."""
    own = (each for each in confinement.bounds if each.subnet.version == pool.family)
    if (bounds := next(own, None)) is None:
        return pool
    address = pool.space.address
    holes = (
        Range(startIP=str(address(a)), endIP=str(address(b)))
        for a, b in bounds.ruled_out(pool.subnet)
    )
    return pool.with_spec(exclusions=(*pool.spec.exclusions, *holes))


def _within(bounds: Bounds, confinement: Confinement, catalog: Catalog) -> IPPool:
    """Of several pools with this subnet, the one that was made from this very config."""
    name, space = confinement.network_name, bounds.space
    gateway = (
        confinement.gateway if (":" in confinement.gateway) == (bounds.subnet.version == 6) else ""
    )
    routes = {each for each in confinement.routes if (":" in each) == (bounds.subnet.version == 6)}

    def likeness(pool: IPPool) -> tuple[bool, bool, float]:
        shared = sum(pool.space.within(*span).size for span in space.spans)
        has_routes = {each.dst for each in pool.spec.routes} == routes
        agrees = has_routes and (pool.spec.gateway or "") == gateway
        return shared > 0, agrees, shared / (pool.space.size + space.size - shared)

    found = [
        pool
        for pool in catalog.around([bounds.subnet.network_address])
        if pool.subnet == bounds.subnet and not catalog.problems[pool.name]
        if name is None or pool.metadata.annotations.get(WHEREABOUTS_NETWORK) == name
    ]
    if not found:
        fix = "create one" if name is None else "run `podnic migrate whereabouts`"
        raise InvalidRequest(
            f'config key "range": no pool serves {bounds.subnet}', fix=f'{fix}, or list "pools"'
        )
    return max(found, key=likeness)


def _find(name: str, source: str, catalog: Catalog) -> IPPool:
    if pool := catalog.pools.get(name):
        return pool
    near = difflib.get_close_matches(name, catalog.pools, n=1)
    fix = f"write {near[0]}, or create it" if near else "create it, or see `podnic get pools`"
    raise InvalidRequest(f"pool {name} does not exist", fix=fix).about(source)


def _on_vxnet(requested: NetworkRequest, catalog: Catalog) -> list[IPPool]:
    names = {
        vxnet.name
        for vxnet in catalog.vxnets.values()
        if requested.vxnet in (vxnet.name, vxnet.provider_spec.external_id)
    }
    pools = [pool for pool in catalog.pools.values() if pool.spec.vxnet in names]
    if not pools:
        raise InvalidRequest("no pool is on that VxNet", fix="create one").about(
            requested.sources["vxnet"]
        )
    return pools


def _around_addresses(
    requested: NetworkRequest, defaults: list[IPPool], catalog: Catalog
) -> list[IPPool]:
    """Fixed addresses select their pools. Defaults still serve the other family."""
    homes = [
        pool
        for pool in sorted(catalog.around(requested.ips), key=lambda pool: not pool.spec.default)
        if any(contains(pool, address, requested, catalog) for address in requested.ips)
    ]
    if not homes:
        raise InvalidRequest(
            f"{requested.ips[0]} is outside every pool",
            fix="use an address that a pool can hand out, or widen the pool",
        ).about(requested.sources["ips"])
    if not any(pool.spec.default for pool in homes):
        return homes
    families = {pool.family for pool in homes}
    return homes + [pool for pool in defaults if pool.family not in families]
