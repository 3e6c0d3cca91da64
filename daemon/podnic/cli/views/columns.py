"""The cells of each kind's table."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from podnic.cli.views import times, usage
from podnic.cli.views.usage import Usage
from podnic.ipam.selection import reservations
from podnic.ipam.selection.catalog import Catalog
from podnic.model.base import Condition, Key, Resource
from podnic.model.objects import readiness
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ClaimReference, NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.hold_log import HoldEntry
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.readiness import RESTART_NEEDED, STRANDED
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import Stacked, VxNet

Cell = str | int | datetime | Usage | None
Row = dict[str, Cell]
Lister = Callable[[Any], list[Any]]
"""Gives all objects of another kind that a table needs."""


class _Cells(NamedTuple):
    always: Row
    wide: Row


def rows(
    items: Sequence[Resource], others: Lister, *, wide: bool, namespaces: bool
) -> dict[Key, Row]:
    table = {}
    for item, cells in zip(items, _cells(items, others), strict=True):
        row: Row = {"NAMESPACE": item.namespace} if namespaces and item.NAMESPACED else {}
        row |= {"NAME": item.name, **cells.always, "AGE": item.metadata.creation_timestamp}
        table[item.key] = row | cells.wide if wide else row
    return table


def _cells(items: Sequence[Any], others: Lister) -> list[_Cells]:
    if items and isinstance(items[0], IPReservation):
        catalog = _catalog(others)
        locks = {each.name: each for each in others(Allocation)}
        return [_reservation(reservations.with_status(each, catalog, locks.get)) for each in items]
    if items and isinstance(items[0], IPPool):
        catalog = _catalog(others)
        used = usage.count(items, others(Allocation), others(NICClaim), catalog)
        vxnets = catalog.vxnets
        return [_pool(each, used[each.name], vxnets.get(each.spec.vxnet)) for each in items]
    if items and isinstance(items[0], VxNet) and (nodes := others(NICNode)):
        items = [readiness.with_reach(each, nodes) for each in items]
    return [_BY_KIND[type(item)](item) for item in items]


def _catalog(others: Lister) -> Catalog:
    return Catalog(others(IPPool), others(VxNet), (), others(IPReservation))


def hold(entry: HoldEntry) -> Row:
    return {
        "FROM": times.stamp(entry.since),
        "UNTIL": times.stamp(entry.until) or "now",
        "NAMESPACE": entry.namespace,
        "POD": entry.pod,
        "NODE": entry.node,
        "CLAIM": entry.claim,
        "VXNET": entry.vxnet,
        "MAC": entry.mac,
        "ENDED-BY": entry.ended_by,
    }


def _reservation(reservation: IPReservation) -> _Cells:
    spec, status = reservation.spec, reservation.status
    reason, message = _state(readiness.Readiness(), status.conditions)
    more = [f"+{len(spec.ips) - 3}"] if len(spec.ips) > 3 else []
    return _Cells(
        {
            "POOL": spec.pool,
            "ADDRESSES": _joined([*spec.ips[:3], *more]),
            "FOR": spec.namespace,
            "IN-USE": status.in_use,
            "STATUS": reason,
        },
        {"NOTE": spec.note, "MESSAGE": message},
    )


def _vxnet(vxnet: VxNet) -> _Cells:
    spec, state = vxnet.spec, readiness.of_vxnet(vxnet)
    provider = source = ""
    if isinstance(own := vxnet.provider_spec, Stacked):
        provider, source = vxnet.provider, own.uplink
    elif spec.device:
        match = spec.device.match.to_wire()
        provider, source = "device", _joined(f"{key}={value}" for key, value in match.items())
    elif spec.qingcloud:
        provider, source = "qingcloud", spec.qingcloud.id
    elif spec.routed:
        provider, source = "routed", f"table {spec.routed.table}"
    reason, message = _state(state, vxnet.status.conditions)
    return _Cells(
        {"PROVIDER": provider, "SOURCE": source, "STATUS": reason, "NODES": vxnet.status.nodes},
        {"MTU": spec.mtu, "MESSAGE": message},
    )


def _pool(pool: IPPool, used: Usage, vxnet: VxNet | None) -> _Cells:
    spec = pool.spec
    reason, message = _state(readiness.of_pool(pool, vxnet), pool.status.conditions)
    counts: Row = {"HELD": used.held, "RETAINED": used.retained, "FREE": used.free}
    return _Cells(
        {"VXNET": spec.vxnet, "SUBNET": spec.subnet, "USE": used, **counts, "STATUS": reason},
        {
            "RESERVED": used.reserved,
            "RESTING": used.resting,
            "GATEWAY": spec.gateway,
            "DEFAULT": str(spec.default).lower(),
            "RETAIN": spec.retain,
            "LEASE": spec.lease_seconds and f"{spec.lease_seconds}s",
            "MESSAGE": message,
        },
    )


def _claim(claim: NICClaim) -> _Cells:
    status, holder, waiter = claim.status, claim.status.holder, claim.status.wanted_by
    phase = "Terminating" if claim.deleting else status.phase or "Pending"
    marks = (c.reason for c in status.conditions if c.reason in (STRANDED, RESTART_NEEDED))
    migrating = [f"MigratingTo:{status.standby.holder.node}"] if status.standby else []
    return _Cells(
        {
            "PHASE": _joined((phase, *marks, *migrating)),
            "ADDRESSES": _joined(status.addresses),
            "MAC": status.mac,
            "NODE": holder.node if holder else None,
            "POD": holder.pod if holder else None,
        },
        {
            "POOLS": _joined(status.pools or claim.spec.pools),
            "RETAIN": claim.retain,
            "WANTED-BY": f"{waiter.pod}@{waiter.node}" if waiter else None,
            "MESSAGE": _state(readiness.of_spec(claim), status.conditions)[1],
        },
    )


def _allocation(allocation: Allocation) -> _Cells:
    spec = allocation.spec
    owner = "(resting)" if allocation.is_resting else _named(spec.claim)
    return _Cells(
        {"ADDRESS": spec.address, "POOL": spec.pool, "CLAIM": owner},
        {
            "VXNET": spec.vxnet,
            "CLOUDNIC": spec.cloud_nic.name if spec.cloud_nic else None,
            "NEXT": _named(spec.next),
        },
    )


def _node(node: NICNode) -> _Cells:
    status = node.status
    reaches = (
        each.name if each.free_nics is None else f"{each.name}({each.free_nics})"
        for each in status.vxnets
    )
    reason, message = _state(readiness.Readiness(""), status.conditions)
    if why := times.why_down(node):
        reason, message = "Silent", why
    return _Cells(
        {
            "VXNETS": _joined(reaches),
            "HEARTBEAT": status.heartbeat,
            "RECONCILED": status.reconciled_at,
            "FAULT": reason,
        },
        {
            "TERM": status.term,
            "INSTANCE": node.spec.instance_id,
            "ADDRESSES": _joined(node.spec.addresses),
            "MESSAGE": message,
        },
    )


def _cloud_nic(nic: CloudNIC) -> _Cells:
    spec, status = nic.spec, nic.status
    return _Cells(
        {
            "PHASE": "Terminating" if nic.deleting else status.phase,
            "ADDRESS": status.address,
            "NODE": status.node,
            "WANTED-ON": spec.node,
            "CLAIM": _named(spec.claim),
        },
        {
            "VXNET": spec.vxnet,
            "ID": status.nic_id,
            "MESSAGE": _state(readiness.Readiness(), status.conditions)[1],
        },
    )


_BY_KIND: dict[type[Resource], Callable[[Any], _Cells]] = {
    VxNet: _vxnet,
    NICClaim: _claim,
    Allocation: _allocation,
    NICNode: _node,
    CloudNIC: _cloud_nic,
}


def _state(own: readiness.Readiness, conditions: Iterable[Condition]) -> tuple[str, str]:
    """What the spec shows comes first, then what a controller or daemon has reported."""
    failed = next((each for each in conditions if each.status == "False"), None)
    return (failed.reason, failed.message) if failed and not own.message else own[:2]


def _named(claim: ClaimReference | None) -> str:
    return str(claim.key) if claim else ""


def _joined(parts: Iterable[str]) -> str:
    return ",".join(parts)
