"""What podnic reads of Nodes, Namespaces and ServiceCIDRs. They are never written back whole."""

from pydantic import Field

from podnic.model.base import Partial, Resource
from podnic.model.kube.quantities import Quantities

OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"


class Taint(Partial):
    key: str
    value: str = ""
    effect: str = ""
    time_added: str = ""


class NodeSpec(Partial):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeAddress(Partial):
    type: str
    address: str


class NodeStatus(Partial):
    addresses: tuple[NodeAddress, ...] = ()
    allocatable: Quantities = Field(default_factory=dict)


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
