"""Where a pod's bound volumes can go."""

from collections.abc import Iterator

from podnic.model.base import Key
from podnic.model.kube.core import Node
from podnic.model.kube.placement import PersistentVolume
from podnic.model.kube.pod import Pod
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import Shortage

_GO_ANYWHERE = frozenset(
    {"configMap", "csi", "downwardAPI", "emptyDir", "hostPath", "image", "nfs", "projected"}
    | {"secret"}
)
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


def claim_keys(pod: Pod) -> Iterator[Key]:
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            yield Key(pod.namespace, volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral is not None:
            yield Key(pod.namespace, f"{pod.name}-{volume.name}")


class Volumes:
    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        self._pod = pod
        self._cluster = cluster
        self._bound = self._bound_volumes(pod)
        self._sharers: dict[Key, list[Pod]] = {key: [] for key in self._bound}
        for resident in cluster.residents if self._bound else ():
            for key in self._sharers.keys() & claim_keys(resident):
                self._sharers[key].append(resident)

    def unknowns(self) -> Iterator[str]:
        for volume in self._pod.spec.volumes:
            for source in (volume.model_extra or {}).keys() - _GO_ANYWHERE:
                yield f"the {source} volume {volume.name}"
        for key in claim_keys(self._pod):
            if key not in self._bound:
                yield f"the unbound volume claim {key.name}"

    def refusal(self, node: Node) -> str:
        for key, volume in self._bound.items():
            if not _reaches(volume, node):
                return f"the volume of claim {key.name} cannot be used on the node"
            one_node = volume.spec.csi and volume.spec.access_modes == ("ReadWriteOnce",)
            if one_node and any(each.node != node.name for each in self._sharers[key]):
                return f"another node uses the ReadWriteOnce volume of claim {key.name}"
        if driver := self._full_driver(node.name):
            return f"the node can attach no more volumes of {driver}"
        return ""

    def conflicts(self) -> Iterator[Shortage]:
        for key, sharers in self._sharers.items():
            if sharers and "ReadWriteOncePod" in self._cluster.volume_claims[key].spec.access_modes:
                uids = [each.uid for each in sharers]
                yield Shortage.conflict(f"the ReadWriteOncePod volume claim {key.name}", uids)

    def _bound_volumes(self, pod: Pod) -> dict[Key, PersistentVolume]:
        claims = (self._cluster.volume_claims.get(key) for key in claim_keys(pod))
        return {
            claim.key: volume
            for claim in claims
            if claim and claim.status.phase == "Bound" and not claim.deleting
            if (volume := self._cluster.volumes.get(claim.spec.volume_name))
        }

    def _full_driver(self, node: str) -> str:
        csi_node = self._cluster.csi_nodes.get(node)
        for driver in (csi_node.spec.drivers if csi_node else None) or ():
            limit = driver.allocatable.count
            if limit is not None and (own := self._handled_by(driver.name, self._pod)):
                residents = self._cluster.residents_of(node)
                attached = {name for p in residents for name in self._handled_by(driver.name, p)}
                if own - attached and len(own | attached) > limit:
                    return driver.name
        return ""

    def _handled_by(self, driver: str, pod: Pod) -> set[str]:
        volumes = self._bound_volumes(pod).values()
        return {each.name for each in volumes if each.spec.csi and each.spec.csi.driver == driver}


def _reaches(volume: PersistentVolume, node: Node) -> bool:
    labels = node.metadata.labels
    required = volume.spec.node_affinity.required
    if required and not required.matches(node.name, labels):
        return False
    if not labels.keys() & _ZONE_LABELS.keys():
        return True
    # Older volumes name their zones in a label, joined by two underscores.
    return all(
        labels.get(key, labels.get(_ZONE_LABELS[key])) in zones.split("__")
        for key, zones in volume.metadata.labels.items()
        if key in _ZONE_LABELS
    )
