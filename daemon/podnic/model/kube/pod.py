"""What podnic reads of a Pod: who owns it, how far it is, and where it can run."""

from datetime import datetime
from typing import Any

from pydantic import Field

from podnic.model.base import OwnerReference, Partial, Resource
from podnic.model.kube import kubevirt
from podnic.model.kube.core import Taint
from podnic.model.kube.quantities import Quantities
from podnic.model.kube.selectors import LabelSelector, NodeSelector
from podnic.model.objects.claim import Workload

DEFAULT_SCHEDULER = "default-scheduler"
_PRIVATE_VOLUMES = (
    "emptyDir", "ephemeral", "configMap", "secret", "downwardAPI", "projected", "image"
)  # fmt: skip


class Resources(Partial):
    requests: Quantities = Field(default_factory=dict)


class Port(Partial):
    name: str = ""
    container_port: int = 0
    host_port: int = 0
    host_ip: str = Field(default="", alias="hostIP")
    protocol: str = "TCP"


class Capabilities(Partial):
    add: tuple[str, ...] = ()


class SecurityContext(Partial):
    privileged: bool = False
    capabilities: Capabilities = Capabilities()


class Container(Partial):
    security_context: SecurityContext = SecurityContext()
    resources: Resources = Field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        """For an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class Toleration(Partial):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator, self.value) == ("Equal", taint.value))
        )


class AffinityTerm(Partial):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(Partial):
    required: tuple[AffinityTerm, ...] = Field(
        default=(), alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class NodeAffinity(Partial):
    required: NodeSelector | None = Field(
        default=None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Partial):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Partial):
    topology_key: str
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class VolumeClaimSource(Partial):
    claim_name: str
    read_only: bool = False


class Volume(Partial):
    """Keeps the keys of other sources, some of which bind a pod to nodes."""

    model_config = Partial.model_config | {"extra": "allow"}

    name: str
    persistent_volume_claim: VolumeClaimSource | None = None
    ephemeral: dict[str, Any] | None = None

    @property
    def is_shared_and_writable(self) -> bool:
        """Whether what the pod writes there can reach its successor."""
        sources = self.to_wire().items()
        return any(
            isinstance(source, dict) and kind not in _PRIVATE_VOLUMES and not source.get("readOnly")
            for kind, source in sources
        )


class PodSpec(Partial):
    node_name: str = ""
    host_network: bool = False
    scheduler_name: str = DEFAULT_SCHEDULER
    priority: int = 0
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    ephemeral_containers: tuple[Container, ...] = ()
    resources: Resources = Field(default_factory=Resources)
    overhead: Quantities = Field(default_factory=dict)
    node_selector: dict[str, str] = Field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[dict[str, Any], ...] = ()
    scheduling_gates: tuple[dict[str, Any], ...] = ()
    workload_ref: dict[str, Any] | None = None


class PodCondition(Partial):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class PodIP(Partial):
    ip: str


class PodStatus(Partial):
    phase: str = ""
    pod_ips: tuple[PodIP, ...] = Field(default=(), alias="podIPs")
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()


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

    def as_told_to(self, namespace: str) -> str:
        """A tenant does not learn the names of another's objects."""
        return str(self.key) if namespace == self.namespace else "(of another namespace)"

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
        if (group, owner.kind) == (kubevirt.GROUP, kubevirt.VirtualMachineInstance.KIND):
            return Workload(kind=kubevirt.VirtualMachine.KIND, name=owner.name)
        if group not in ("", "apps", "batch"):
            return Workload(kind=f"{owner.kind}.{group}", name=owner.name)
        suffix = f"-{labels.get('pod-template-hash')}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return Workload(kind="Deployment", name=owner.name.removesuffix(suffix))
        return Workload(kind=owner.kind, name=owner.name)

    @property
    def runs_machine(self) -> bool:
        return self.workload.kind == kubevirt.VirtualMachine.KIND

    @property
    def node(self) -> str:
        return self.spec.node_name

    @property
    def has_net_admin(self) -> bool:
        spec = self.spec
        containers = (*spec.containers, *spec.init_containers, *spec.ephemeral_containers)
        return any(
            context.privileged
            or any(
                x.upper().removeprefix("CAP_") in ("NET_ADMIN", "ALL")
                for x in context.capabilities.add
            )
            for context in (each.security_context for each in containers)
        )

    @property
    def pending(self) -> bool:
        """Whether it waits for a node."""
        return not (self.node or self.deleting or self.finished)

    @property
    def unschedulable(self) -> PodCondition | None:
        """The scheduler's word that it tried this pod and found no node."""
        found = self.condition("PodScheduled")
        return found if self.pending and found and found.reason == "Unschedulable" else None

    @property
    def is_daemon(self) -> bool:
        return (owner := self.controller) is not None and owner.kind == "DaemonSet"

    @property
    def daemon_node(self) -> str:
        """The node that a DaemonSet made this pod for. Empty for any other pod."""
        if not self.is_daemon:
            return ""
        required = self.spec.affinity.node_affinity.required
        named = (
            field.values
            for term in (required.node_selector_terms if required else ())
            for field in term.match_fields
            if (field.key, field.operator) == ("metadata.name", "In")
        )
        values = next(named, ())
        return self.node or (values[0] if len(values) == 1 else "")

    def condition(self, type: str) -> PodCondition | None:
        return next((each for each in self.status.conditions if each.type == type), None)

    def age(self, at: datetime) -> float:
        """In seconds. Kubernetes rounds the time of creation down to a whole second."""
        return (at - (self.metadata.creation_timestamp or at)).total_seconds()

    def created_since(self, moment: datetime) -> bool:
        return self.age(moment.replace(microsecond=0)) <= 0


def is_gone(fresh: Pod | None, uid: str) -> bool:
    """Judge a fresh read of the pod that had this UID. Terminating is not gone."""
    return fresh is None or fresh.finished or (bool(uid) and fresh.uid != uid)
