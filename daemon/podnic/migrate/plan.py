"""Deciding a whole migration before anything is written. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from podnic.ipam.selection.catalog import Catalog
from podnic.migrate.adoption import Adoption, adoptions_of
from podnic.migrate.attachments import Attachment, attachments_of
from podnic.migrate.cluster import Cluster
from podnic.migrate.findings import Faulty
from podnic.migrate.takeover import Takeover, is_migrated, stays_paused
from podnic.model.crds.rules import MAX_RANGES, MAX_ROUTES
from podnic.model.objects.pool import IPPool


@dataclass(frozen=True)
class Plan:
    takeover: Takeover
    pools: tuple[IPPool, ...]
    """Those that no earlier run has finished."""
    adoptions: tuple[Adoption, ...]
    notes: tuple[str, ...]

    def actions(self) -> Iterator[str]:
        """In words, and in the order in which they happen."""
        takeover = self.takeover
        for vxnet in takeover.vxnets:
            yield f"create VxNet {vxnet.name}"
        for pool in self.pools:
            yield f"create pool {pool.name}, paused: {_in_brief(pool.spec.to_wire())}"
            for block in pool.status.allocations:
                yield f"  block {block.start_ip}-{block.end_ip} for node {block.node_name}"
        for adoption in self.adoptions:
            claim = adoption.claim
            addresses = ", ".join(claim.status.addresses)
            yield f"adopt {addresses} of {adoption.user}: claim {claim.key}, retain {claim.retain}"
        for pool in self.pools:
            yield f"{'leave paused' if pool.spec.paused else 'open'} pool {pool.name}"
        for key, nodes in takeover.annotations.items():
            for node in nodes:
                yield f"clear annotation {key} of node {node.name}"
        if takeover.config_map:
            yield f"delete ConfigMap {takeover.config_map.key}"


def plan(takeover: Takeover, cluster: Cluster) -> Plan:
    """Raises Faulty, with every fault that could be found."""
    findings = takeover.findings.copy()
    vxnets = {**cluster.vxnets, **{vxnet.name: vxnet for vxnet in takeover.vxnets}}
    for name in sorted({pool.spec.vxnet for pool in takeover.pools}):
        if name not in vxnets or vxnets[name].deleting:
            findings.faults.append(f"VxNet {name} does not exist; create it, or correct --vxnet")
        else:
            findings.faults += (f"VxNet {name}: {each}" for each in vxnets[name].problems())

    sound = []
    for pool in takeover.pools:
        faults = list(_faults_of(pool, cluster.pools.get(pool.name)))
        findings.faults += faults
        if not faults and pool.spec.vxnet in vxnets:
            sound.append(pool)
    pending = [
        pool.with_spec(paused=stays_paused(cluster.pools.get(pool.name, pool)))
        for pool in sound
        if not is_migrated(cluster.pools.get(pool.name))
    ]

    pools = {**cluster.pools, **{pool.name: pool for pool in pending}}
    attachments = attachments_of(takeover.sightings, sound, findings)
    findings.faults += _twins(attachments)
    adoptions = adoptions_of(
        attachments, cluster, Catalog(pools.values(), vxnets.values()), findings
    )
    if findings.faults:
        raise Faulty(list(dict.fromkeys(findings.faults)))
    return Plan(takeover, tuple(pending), tuple(adoptions), tuple(dict.fromkeys(findings.notes)))


def _twins(attachments: Iterable[Attachment]) -> Iterator[str]:
    """A daemon finds an adopted pod by its address, whatever the network."""
    first: dict[object, Attachment] = {}
    for each in (each for each in attachments if each.seen.live):
        for address in each.addresses:
            other = first.setdefault((each.seen.node, address), each)
            if other.vxnet != each.vxnet:
                yield (
                    f"{other.seen.user} and {each.seen.user} both have {address}, on two networks; "
                    "move one of them to another node"
                )


def _faults_of(pool: IPPool, stored: IPPool | None) -> Iterator[str]:
    for problem in pool.problems():
        yield f"pool {pool.name} is invalid: {problem}"
    for field, limit in (
        ("ranges", MAX_RANGES),
        ("exclusions", MAX_RANGES),
        ("routes", MAX_ROUTES),
    ):
        if len(getattr(pool.spec, field)) > limit:
            yield f"pool {pool.name} has more than {limit} {field}; merge some"
    if stored is None:
        return
    new, old = (each.spec.replace(paused=False).to_wire() for each in (pool, stored))
    compared = {"vxnet", "subnet"} if is_migrated(stored) else new.keys() | old.keys()
    if differing := sorted(key for key in compared if new.get(key) != old.get(key)):
        yield (
            f"a different pool {pool.name} exists in podnic (see its {', '.join(differing)}); "
            "make them equal, or delete it"
        )
    elif stored.deleting:
        yield f"pool {pool.name} is being deleted in podnic; wait until it is gone"


def _in_brief(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_in_brief(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_in_brief, value))}]" if isinstance(value, list) else str(value)
