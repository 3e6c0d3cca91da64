"""All that hostnic has, as one Takeover. No I/O."""

from pydantic import TypeAdapter

from podnic.migrate.cluster import Cluster, ConfigMap
from podnic.migrate.findings import Findings
from podnic.migrate.hostnic import pools
from podnic.migrate.hostnic.source import Source
from podnic.migrate.sightings import shown_by_pods
from podnic.migrate.takeover import Takeover
from podnic.model.base import Metadata, Partial
from podnic.model.objects.vxnet import QingCloud, VxNet, VxNetSpec


class _Named(Partial):
    name: str


class _VxNetPoolSpec(Partial):
    vxnets: tuple[_Named, ...] = ()


_VXNET_POOL = TypeAdapter(_VxNetPoolSpec)
_TABLE = TypeAdapter(dict[str, list[str] | None] | None)

_RESTART = (
    "adopted pods keep hostnic's links, and each gets a NIC of its own only when it is restarted; "
    "before any pod starts, delete hostnic's VIPs for its address in the cloud"
)


def takeover_of(source: Source, cluster: Cluster, vxnet: str) -> Takeover:
    findings = Findings()
    homes = {each.name: _vxnet_for(each.name, vxnet, cluster) for each in source.pools}
    whole = [pools.from_object(each, homes[each.name].name, findings) for each in source.pools]
    table = _table(source.config_map, findings)
    if source.pools:
        found = list(pools.shared_out([pool for pool in whole if pool], table, findings))
    else:
        # Before version 1 the cloud chose the addresses, and hostnic had no pools.
        found = [pool for pool in cluster.pools.values() if pool.spec.vxnet == vxnet]
    used = {pool.spec.vxnet for pool in found}
    if vxnet not in cluster.vxnets and vxnet not in homes:
        findings.faults.append(f"VxNet {vxnet} does not exist; create it, or correct --vxnet")
    elif not found and not findings.faults:
        findings.faults.append(
            f"hostnic has no IPPool to take over; create a pool on VxNet {vxnet}"
        )

    for each in source.vxnet_pools:
        spec = findings.parse(_VXNET_POOL, each.spec, f"VxNetPool {each.name}: spec")
        findings.notes += (
            f"{listed.name} of VxNetPool {each.name} is left alone: it has no IPPool, so its "
            "subnet is unknown"
            for listed in (spec.vxnets if spec else ())
            if listed.name not in homes
        )
    findings.notes.append(_RESTART)
    new = [v for v in homes.values() if v.name in used and v.name not in cluster.vxnets]
    sightings = tuple(shown_by_pods(cluster, findings))
    return Takeover("hostnic", findings, tuple(found), sightings, tuple(new))


def _vxnet_for(cloud_id: str, chosen: str, cluster: Cluster) -> VxNet:
    """A cloud VxNet stands for one cloud network, so each other network gets one like it."""
    given = cluster.vxnets.get(chosen)
    for vxnet in filter(None, (given, *cluster.vxnets.values())):
        if vxnet.spec.qingcloud and vxnet.spec.qingcloud.id == cloud_id:
            return vxnet
    if given and not given.spec.qingcloud:
        return given
    model = given.spec if given else VxNetSpec()
    cloud = (model.qingcloud or QingCloud(id=cloud_id)).replace(id=cloud_id)
    new = VxNet(metadata=Metadata(name=cloud_id), spec=model.replace(qingcloud=cloud))
    return cluster.vxnets.get(cloud_id, new)


def _table(config_map: ConfigMap | None, findings: Findings) -> dict[str, list[str]]:
    data = config_map.data if config_map else {}
    if data.get("subnet-auto-assign", "").strip().lower() == "on":
        findings.notes.append(
            "subnet-auto-assign is not carried over: a new namespace uses the default pools"
        )
    place = f"ConfigMap {config_map and config_map.key}: ipam"
    table = findings.parse_json(_TABLE, data.get("ipam", "").strip() or "{}", place) or {}
    if not table.get(pools.DEFAULT_KEY):
        findings.notes.append(
            "hostnic has no Default pool, so a namespace without subnets gets no address until "
            "a pool's spec.default is set"
        )
    return {key: listed for key, listed in table.items() if listed}
