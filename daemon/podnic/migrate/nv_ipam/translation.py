"""All that nv-ipam has, as one Takeover. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from podnic.migrate.cluster import Cluster
from podnic.migrate.findings import Findings
from podnic.migrate.nv_ipam import blocks, pools
from podnic.migrate.nv_ipam.source import BLOCKS_ANNOTATION, Source
from podnic.migrate.nv_ipam.store_files import Reservation
from podnic.migrate.sightings import Sighting, shown_by_pods
from podnic.migrate.takeover import Takeover
from podnic.model.annotations import MIGRATED_FROM
from podnic.model.base import Key, Metadata
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.objects.pool import IPPool

SYSTEM = "nv-ipam"
_CONFIG_HASH = "kubernetes.io/config.hash"


@dataclass(frozen=True)
class Choices:
    vxnet: str
    pool_vxnets: Mapping[str, str] = field(default_factory=dict)
    """For the pools that are on another."""
    reservations: Mapping[str, Sequence[Reservation]] = field(default_factory=dict)
    """By node, for the nodes whose store files were given."""
    findings: Findings = field(default_factory=Findings)
    """From reading those."""

    def vxnet_of(self, pool: str) -> str:
        return self.pool_vxnets.get(pool, self.vxnet)


def takeover_of(source: Source, cluster: Cluster, choices: Choices) -> Takeover:
    findings = choices.findings.copy()
    found = _pools(source, choices, findings)
    nodes = [n for n in cluster.nodes.values() if BLOCKS_ANNOTATION in n.metadata.annotations]
    if nodes and not source.config_map and not found:
        findings.notes.append(
            f"{len(nodes)} nodes have the annotation {BLOCKS_ANNOTATION}, but namespace "
            f"{source.namespace} has no pools; they are left alone"
        )
        nodes = []
    annotated = blocks.annotated(nodes, findings)
    for name in sorted(annotated.keys() - found.keys()):
        findings.notes.append(f"nodes have blocks of pool {name}, which is not among the pools")
    for name, pool in found.items():
        given = pool.status.allocations or annotated.get(name, ())
        found[name] = blocks.carried(pool, given, findings)

    # Their ConfigMap is gone, but a later run may bring store files that the first one lacked.
    for name, pool in cluster.pools.items():
        if pool.metadata.annotations.get(MIGRATED_FROM) == SYSTEM and not pool.deleting:
            found.setdefault(name, pool)
    if not findings.faults:
        findings.faults += (
            f"--pool-vxnet names pool {name}, which nv-ipam does not have; correct it"
            for name in sorted(choices.pool_vxnets.keys() - found.keys())
        )

    sightings = [*shown_by_pods(cluster, findings)] if found else []
    sightings += _reserved(choices, found, cluster, findings)
    _note_missing_files(choices, found, findings)
    _note_pools_without_nodes(found, cluster, findings)
    return Takeover(
        SYSTEM,
        findings,
        tuple(found.values()),
        tuple(sightings),
        annotations={BLOCKS_ANNOTATION: tuple(nodes)},
        config_map=source.config_map,
    )


def _pools(source: Source, choices: Choices, findings: Findings) -> dict[str, IPPool]:
    found = {}
    if source.config_map:
        listed = pools.in_config_map(source.config_map, choices.vxnet_of, findings)
        found = {pool.name: pool for pool in listed}
    for each in source.pools:
        if each.namespace != source.namespace:
            findings.notes.append(
                f"nv-ipam IPPool {each.key} is left alone; if nv-ipam runs in that namespace, "
                f"pass --nv-ipam-namespace {each.namespace}"
            )
        elif pool := pools.from_object(each, choices.vxnet_of(each.name), findings):
            if found.get(pool.name, pool).spec.to_wire() != pool.spec.to_wire():
                findings.faults.append(
                    f"nv-ipam IPPool {each.key} differs from pool {pool.name} in the ConfigMap; "
                    "make them equal, or remove the one that is not in use"
                )
            found[pool.name] = pool
    findings.notes += (
        f"CIDRPool {each.key} is left alone: podnic has no subnet per node, so keep nv-ipam for it"
        for each in source.cidr_pools
    )
    return dict(sorted(found.items()))


def _reserved(
    choices: Choices, found: Mapping[str, IPPool], cluster: Cluster, findings: Findings
) -> Iterator[Sighting]:
    for node, reservations in sorted(choices.reservations.items()):
        if node not in cluster.nodes:
            findings.faults.append(f"a store file is given for node {node}, which does not exist")
            continue
        for each in reservations:
            if each.pool in found:
                yield _sighting(each, cluster, findings)
            else:
                findings.notes.append(f"the store files' addresses of {each.pool} are left alone")


def _sighting(reservation: Reservation, cluster: Cluster, findings: Findings) -> Sighting:
    entry, node = reservation.entry, reservation.node
    said = entry.metadata
    pod = cluster.pods.get(Key(said.pod_namespace, said.pod_name))
    # The runtime knows a static pod by its config's hash, not by the UID of its mirror.
    is_static = pod and pod.metadata.annotations.get(_CONFIG_HASH) == said.pod_uuid
    uid = "" if is_static else said.pod_uuid
    if pod and uid == pod.uid and pod.spec.node_name != node:
        findings.faults.append(
            f"the store file given for node {node} has pod {pod.key}, which runs on "
            f"{pod.spec.node_name}; give each file the name of the node that it came from"
        )
    live = pod is not None and pod.spec.node_name == node and not is_gone(pod, uid)
    remembered = Metadata(name=said.pod_name, namespace=said.pod_namespace, uid=said.pod_uuid)
    return Sighting(
        reservation.address,
        node,
        entry.interface_name,
        pod if pod and live else Pod(metadata=remembered),
        live,
        container_id=entry.container_id,
        pool=reservation.pool,
    )


def _note_missing_files(choices: Choices, found: Mapping[str, IPPool], findings: Findings) -> None:
    users = {block.node_name for pool in found.values() for block in pool.status.allocations}
    if missing := sorted(users - choices.reservations.keys()):
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        findings.notes.append(
            f"no store file was given for node {', '.join(missing[:5])}{more}, so only the "
            "addresses that pods show are adopted there"
        )


def _note_pools_without_nodes(
    found: Mapping[str, IPPool], cluster: Cluster, findings: Findings
) -> None:
    for pool in found.values():
        selector, nodes = pool.spec.node_selector, cluster.nodes.values()
        if selector and not any(selector.matches(n.name, n.metadata.labels) for n in nodes):
            findings.notes.append(
                f"pool {pool.name}: its nodeSelector matches no node, so no new pod can use it"
            )
