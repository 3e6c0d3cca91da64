"""The other Kubernetes objects that decide where a pod can run."""

from podnic.model.base import Partial, Resource
from podnic.model.kube.selectors import LabelSelector, NodeSelector


class BudgetSpec(Partial):
    selector: LabelSelector | None = None


class BudgetStatus(Partial):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class DisruptionBudget(Resource):
    API_VERSION = "policy/v1"
    KIND = "PodDisruptionBudget"
    PLURAL = "poddisruptionbudgets"
    NAMESPACED = True

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    @property
    def allowed(self) -> int:
        current = self.status.observed_generation >= self.metadata.generation
        return self.status.disruptions_allowed if current else 0


class VolumeClaimSpec(Partial):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class VolumeClaimStatus(Partial):
    phase: str = ""


class VolumeClaim(Resource):
    API_VERSION = "v1"
    KIND = "PersistentVolumeClaim"
    PLURAL = "persistentvolumeclaims"
    NAMESPACED = True

    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: VolumeClaimStatus = VolumeClaimStatus()


class VolumeNodeAffinity(Partial):
    required: NodeSelector | None = None


class CSISource(Partial):
    driver: str


class PersistentVolumeSpec(Partial):
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    access_modes: tuple[str, ...] = ()
    csi: CSISource | None = None


class PersistentVolume(Resource):
    API_VERSION = "v1"
    KIND = "PersistentVolume"
    PLURAL = "persistentvolumes"

    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class VolumeLimit(Partial):
    count: int | None = None


class CSIDriver(Partial):
    name: str
    allocatable: VolumeLimit = VolumeLimit()


class CSINodeSpec(Partial):
    drivers: tuple[CSIDriver, ...] | None = None


class CSINode(Resource):
    API_VERSION = "storage.k8s.io/v1"
    KIND = "CSINode"
    PLURAL = "csinodes"

    spec: CSINodeSpec = CSINodeSpec()
