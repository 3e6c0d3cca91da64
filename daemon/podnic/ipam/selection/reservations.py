"""Whether a reservation is in order, and who has its addresses."""

from collections.abc import Callable

from podnic.ipam.selection.catalog import Catalog
from podnic.model.base import Problem, set_condition, without_condition
from podnic.model.objects import readiness
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.readiness import Readiness
from podnic.model.objects.reservation import IPReservation

EXCLUSIVE = "Exclusive"


def misfit(reservation: IPReservation, catalog: Catalog) -> tuple[str, Problem] | None:
    """A reason and a problem. The addresses stay reserved all the same."""
    pool = catalog.pools.get(reservation.spec.pool)
    if pool is None or catalog.problems[pool.name]:
        return None
    space = pool.space
    for address in reservation.ips:
        if address not in space:
            message = (
                f"{address} is outside what pool {pool.name} ({pool.spec.subnet}) hands out; "
                "correct it, name its pool, or widen this one"
            )
            return "OutsidePool", Problem("spec.ips", message)
        first = catalog.reservations_of(pool.spec.vxnet, address)[0]
        if first.name != reservation.name:
            message = f"{address} is also in reservation {first.name}; keep it in one"
            return "Overlaps", Problem("spec.ips", message)
    return None


def readiness_of(reservation: IPReservation, catalog: Catalog) -> Readiness:
    if not (own := readiness.of_spec(reservation)).ready:
        return own
    if (name := reservation.spec.pool) not in catalog.pools:
        message = f"spec.pool: there is no pool {name}; create it, or name another"
        return Readiness("PoolNotFound", message, True)
    found = misfit(reservation, catalog)
    return Readiness(found[0], str(found[1]), True) if found else Readiness()


def lock_names(reservation: IPReservation, catalog: Catalog) -> list[str]:
    if (pool := catalog.pools.get(reservation.spec.pool)) is None:
        return []
    vxnets = pool.spec.vxnet, *catalog.wire(pool.spec.vxnet).same
    return [allocation_name(vxnet, ip) for vxnet in vxnets for ip in reservation.ips]


def with_status(
    reservation: IPReservation, catalog: Catalog, find: Callable[[str], Allocation | None]
) -> IPReservation:
    locks = filter(None, map(find, lock_names(reservation, catalog)))
    users = [(each.spec.address, each.spec.claim) for each in locks if each.owner]
    conditions = readiness_of(reservation, catalog).set_in(reservation.status.conditions)
    allowed = reservation.spec.namespace
    if others := [(ip, claim) for ip, claim in users if claim and claim.namespace != allowed]:
        address, claim = others[0]
        message = f"claim {claim.key} had {address} first, and keeps it until it is deleted"
        conditions = set_condition(conditions, EXCLUSIVE, False, "InUse", message)
    else:
        conditions = without_condition(conditions, EXCLUSIVE)
    return reservation.with_status(in_use=len(users), conditions=conditions)
