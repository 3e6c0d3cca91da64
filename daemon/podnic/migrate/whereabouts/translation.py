"""All that Whereabouts has, as one Takeover. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter

from podnic.migrate.cluster import Cluster, Foreign
from podnic.migrate.findings import Findings
from podnic.migrate.sightings import Sighting, shown_by_pods
from podnic.migrate.takeover import Takeover, network_of
from podnic.migrate.whereabouts.networks import pools_of
from podnic.model import values
from podnic.model.addressing.bounds import WHEREABOUTS
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Key, Partial
from podnic.model.kube import multus
from podnic.model.kube.pod import Pod
from podnic.model.objects.pool import IPPool

_ONLY_THAT = "after a restart it has only that"
_OUTSIDE = "that is outside the range's subnet, so the pod will not start again as it is"
_DEFAULTS = (
    "whereabouts.conf on the nodes is not read; if it sets exclude, gateway or routes, copy them "
    "into the definitions first"
)
_Pools = Mapping[str, Sequence[IPPool]]


class Records(Foreign):
    API_VERSION = "whereabouts.cni.cncf.io/v1alpha1"
    KIND = "IPPool"
    PLURAL = "ippools"
    NAMESPACED = True


class _Record(Partial):
    podref: str = ""
    ifname: str = ""


class _Spec(Partial):
    range: str
    allocations: dict[int, _Record] | None = None
    """By offset from the network's address."""


_SPEC = TypeAdapter(_Spec)


def takeover_of(
    records: Sequence[Records], cluster: Cluster, vxnet: str, pool_vxnets: Mapping[str, str]
) -> Takeover:
    findings = Findings()
    by_network = pools_of(cluster.networks.values(), lambda p: pool_vxnets.get(p, vxnet), findings)
    pools = {pool.name: pool for listed in by_network.values() for pool in listed}
    if not findings.faults:
        findings.faults += (
            f"--pool-vxnet names pool {name}; the pools are {', '.join(pools) or 'none'}"
            for name in sorted(pool_vxnets.keys() - pools.keys())
        )
    shown = list(shown_by_pods(cluster, findings)) if pools else []
    unshown = [*_only_recorded(records, shown, cluster, list(pools.values()), findings)]
    ours = (_placed(each, by_network) for each in (*shown, *unshown))
    # The first address of a family gets the claim that the pod's successor will look for.
    sightings = sorted(ours, key=lambda each: not _was_asked_for(each))
    findings.notes += (
        f"{each.user} has {each.address} because it asks for it; "
        + (_ONLY_THAT if each.address in pools[each.pool].subnet else _OUTSIDE)
        for each in sightings
        if each.pool and _was_asked_for(each)
    )
    findings.notes += [_DEFAULTS] if pools else []
    return Takeover(WHEREABOUTS, findings, tuple(pools.values()), tuple(sightings))


def _network_of(pod: Pod, interface: str) -> str:
    if interface == PRIMARY_INTERFACE:
        return multus.default_network(pod)
    selection = multus.selections(pod).get(interface)
    return selection.network if selection else ""


def _placed(sighting: Sighting, by_network: _Pools) -> Sighting:
    """Two networks may have one range, so the pod's own counts first."""
    own = by_network.get(sighting.definition or _network_of(sighting.pod, sighting.interface), ())
    pool = next((each for each in own if each.family == sighting.address.version), None)
    return replace(sighting, pool=pool.name) if pool else sighting


def _was_asked_for(sighting: Sighting) -> bool:
    selection = multus.selections(sighting.pod).get(sighting.interface)
    with suppress(ValueError):
        return selection is not None and sighting.address in map(values.host_of, selection.ips)
    return False


def _only_recorded(
    records: Sequence[Records],
    shown: Sequence[Sighting],
    cluster: Cluster,
    pools: Sequence[IPPool],
    findings: Findings,
) -> Iterator[Sighting]:
    """Whereabouts hides a DEL that failed, so a record counts only if its pod may still have it."""
    known = {(each.pod.key, each.address) for each in shown}
    reported = {(each.pod.key, each.interface) for each in shown}
    for address, record in _entries(records, findings):
        namespace, _, name = record.podref.partition("/")
        pod = cluster.pods.get(key := Key(namespace, name))
        subject = f"{address}, recorded for pod {record.podref},"
        if not any(address in pool.subnet for pool in pools):
            findings.notes.append(f"{subject} is in no definition's range, and is left alone")
        elif pod is None or pod.finished or not pod.node:
            findings.notes.append(f"{subject} is free: no such pod runs")
        elif (key, address) not in known:
            interface = record.ifname or next(iter(multus.selections(pod)), PRIMARY_INTERFACE)
            if (key, interface) in reported:
                findings.notes.append(f"{subject} is free: that pod's {interface} has another")
            else:
                network = cluster.config_name(_network_of(pod, interface), pod.namespace)
                yield Sighting(address, pod.node, interface, pod, network=network)


def _entries(records: Sequence[Records], findings: Findings) -> Iterator[tuple[values.IP, _Record]]:
    for each in records:
        place = f"Whereabouts' IPPool {each.key}: spec"
        if spec := findings.parse(_SPEC, each.spec, place):
            try:
                subnet = values.parse_network(network_of(spec.range))
                for offset, record in (spec.allocations or {}).items():
                    yield subnet[abs(offset)], record
            except (ValueError, IndexError) as error:
                findings.faults.append(f"{place}: {error}; correct it")
