"""The parts of Kubernetes' own objects that podnic reads. They are never written back whole."""

from pydantic import Field

from podnic.model.base import OwnerReference, Partial, Resource
from podnic.model.objects.claim import Workload

OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"


class PodSpec(Partial):
    node_name: str = ""
    host_network: bool = False


class PodIP(Partial):
    ip: str


class PodStatus(Partial):
    phase: str = ""
    pod_ips: tuple[PodIP, ...] = Field(default=(), alias="podIPs")


class Pod(Resource):
    API_VERSION = "v1"
    KIND = "Pod"
    PLURAL = "pods"
    NAMESPACED = True

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    @property
    def workload(self) -> Workload:
        """What would create this pod again, or the pod itself."""
        labels, owner = self.metadata.labels, self.controller
        if owner is None:
            # After an orphaning delete, only the label says where the pod came from.
            if labels.get("statefulset.kubernetes.io/pod-name") == self.name:
                return Workload(kind="StatefulSet", name=self.name.rpartition("-")[0])
            return Workload(kind="Pod", name=self.name)
        group = owner.api_version.rpartition("/")[0]
        if group not in ("", "apps", "batch"):
            return Workload(kind=f"{owner.kind}.{group}", name=owner.name)
        suffix = f"-{labels.get('pod-template-hash')}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return Workload(kind="Deployment", name=owner.name.removesuffix(suffix))
        return Workload(kind=owner.kind, name=owner.name)


def is_gone(fresh: Pod | None, uid: str) -> bool:
    """Judge a fresh read of the pod that had this UID. Terminating is not gone."""
    return fresh is None or fresh.finished or (bool(uid) and fresh.uid != uid)


class Taint(Partial):
    key: str
    value: str = ""
    effect: str = ""


class NodeSpec(Partial):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeAddress(Partial):
    type: str
    address: str


class NodeStatus(Partial):
    addresses: tuple[NodeAddress, ...] = ()


class Node(Resource):
    API_VERSION = "v1"
    KIND = "Node"
    PLURAL = "nodes"

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def out_of_service(self) -> bool:
        return any(taint.key == OUT_OF_SERVICE_TAINT for taint in self.spec.taints)


class Namespace(Resource):
    API_VERSION = "v1"
    KIND = "Namespace"
    PLURAL = "namespaces"


class ServiceCIDRSpec(Partial):
    cidrs: tuple[str, ...] = ()


class ServiceCIDR(Resource):
    API_VERSION = "networking.k8s.io/v1"
    KIND = "ServiceCIDR"
    PLURAL = "servicecidrs"

    spec: ServiceCIDRSpec = ServiceCIDRSpec()
