"""Which pools a pod's wishes point to."""

import difflib

from podnic.ipam.applicant import Applicant
from podnic.ipam.catalog import Catalog, WrongNode
from podnic.ipam.wishes import Wishes
from podnic.model.errors import InvalidRequest
from podnic.model.pool import IPPool
from podnic.model.values import IP


class NoPool(InvalidRequest):
    """Nothing names a pool for this pod, and there is no default."""


def choose_pools(applicant: Applicant, wishes: Wishes, catalog: Catalog) -> list[IPPool]:
    """The pools that are open to the pod, best first. Never empty."""
    named = _named(wishes, catalog)
    source = wishes.sources.get("pools") or wishes.sources.get("vxnet") or wishes.sources.get("ips")
    refusals = {pool.name: catalog.closed(pool, applicant) for pool in named}
    open_pools = [pool for pool in named if not refusals[pool.name]]
    # A pool for other nodes is a fallback elsewhere; naming another tenant's pool is a mistake.
    for refusal in sorted(
        filter(None, refusals.values()), key=lambda e: not isinstance(e, WrongNode)
    ):
        mistaken = wishes.insists_on("pools") and not isinstance(refusal, WrongNode)
        if mistaken or not open_pools:
            raise type(refusal)(f"{source}: {refusal}" if source else str(refusal))
    return with_prefix_lengths(open_pools, wishes, catalog)


def with_prefix_lengths(pools: list[IPPool], wishes: Wishes, catalog: Catalog) -> list[IPPool]:
    """Leave out the pools that would give a fixed address another prefix length than it has."""
    for address in wishes.prefixes.keys() & wishes.ips:
        homes = [p for p in pools if not catalog.problems[p.name] and address in p.subnet]
        wrong = [pool for pool in homes if pool.subnet.prefixlen != wishes.prefixes[address]]
        if homes and wrong == homes:
            raise InvalidRequest(
                f"{wishes.sources['ips']}: pool {wrong[0].name} is {wrong[0].subnet}; "
                f"write {address}/{wrong[0].subnet.prefixlen}, or leave the prefix length out"
            )
        pools = [pool for pool in pools if pool not in wrong]
    return pools


def contains(pool: IPPool, address: IP, wishes: Wishes, catalog: Catalog) -> bool:
    if catalog.problems[pool.name]:
        return False
    return address in (pool.hosts if wishes.anywhere_in_subnet else pool.space)


def _named(wishes: Wishes, catalog: Catalog) -> list[IPPool]:
    if wishes.pools:
        return [_find(name, wishes.sources["pools"], catalog) for name in wishes.pools]
    if wishes.vxnet:
        return _on_vxnet(wishes, catalog)
    defaults = catalog.defaults
    if wishes.ips:
        return _around_addresses(wishes, defaults, catalog)
    if not defaults:
        raise NoPool(
            "no pool is named and none is a default; set spec.default on a pool, "
            'list "pools" in the CNI config, or annotate the pod with podnic.io/pool'
        )
    return defaults


def _find(name: str, source: str, catalog: Catalog) -> IPPool:
    if pool := catalog.pools.get(name):
        return pool
    near = difflib.get_close_matches(name, catalog.pools, n=1)
    fix = f"write {near[0]}, or create it" if near else "create it, or see `podnic get pools`"
    raise InvalidRequest(f"{source}: pool {name} does not exist; {fix}")


def _on_vxnet(wishes: Wishes, catalog: Catalog) -> list[IPPool]:
    names = {
        vxnet.name
        for vxnet in catalog.vxnets.values()
        if wishes.vxnet in (vxnet.name, vxnet.spec.qingcloud and vxnet.spec.qingcloud.id)
    }
    pools = [pool for pool in catalog.pools.values() if pool.spec.vxnet in names]
    if not pools:
        raise InvalidRequest(f"{wishes.sources['vxnet']}: no pool is on that VxNet; create one")
    return pools


def _around_addresses(wishes: Wishes, defaults: list[IPPool], catalog: Catalog) -> list[IPPool]:
    """Fixed addresses select their pools. Defaults still serve the other family."""
    homes = [
        pool
        for pool in sorted(catalog.around(wishes.ips), key=lambda pool: not pool.spec.default)
        if any(contains(pool, address, wishes, catalog) for address in wishes.ips)
    ]
    if not homes:
        raise InvalidRequest(
            f"{wishes.sources['ips']}: {wishes.ips[0]} is outside every pool; "
            "use an address that a pool can hand out, or widen the pool"
        )
    if not any(pool.spec.default for pool in homes):
        return homes
    families = {pool.family for pool in homes}
    return homes + [pool for pool in defaults if pool.family not in families]
