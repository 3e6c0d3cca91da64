"""The kinds of workload whose end podnic can see. Little but their names is read."""

from podnic.model.base import Partial, Resource
from podnic.model.kube.kubevirt import IPAMClaim, VirtualMachine
from podnic.model.kube.pod import Pod


class _AppsWorkload(Resource):
    API_VERSION = "apps/v1"
    NAMESPACED = True


class Ordinals(Partial):
    start: int = 0


class StatefulSetSpec(Partial):
    replicas: int = 1
    ordinals: Ordinals = Ordinals()


class StatefulSet(_AppsWorkload):
    KIND = "StatefulSet"
    PLURAL = "statefulsets"

    spec: StatefulSetSpec = StatefulSetSpec()


class DaemonSet(_AppsWorkload):
    KIND = "DaemonSet"
    PLURAL = "daemonsets"


class Deployment(_AppsWorkload):
    KIND = "Deployment"
    PLURAL = "deployments"


class ReplicaSet(_AppsWorkload):
    KIND = "ReplicaSet"
    PLURAL = "replicasets"


class Job(Resource):
    API_VERSION = "batch/v1"
    KIND = "Job"
    PLURAL = "jobs"
    NAMESPACED = True


class CronJob(Resource):
    API_VERSION = "batch/v1"
    KIND = "CronJob"
    PLURAL = "cronjobs"
    NAMESPACED = True


WORKLOAD_KINDS: dict[str, type[Resource]] = {
    kind.KIND: kind
    for kind in (
        *(StatefulSet, DaemonSet, Deployment, ReplicaSet, Job, CronJob, Pod),
        *(VirtualMachine, IPAMClaim),
    )
}
