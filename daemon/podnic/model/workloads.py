"""The kinds of workload whose end podnic can see. Only their names are read."""

from podnic.model.base import Resource
from podnic.model.cluster import Pod


class _AppsWorkload(Resource):
    API_VERSION = "apps/v1"
    NAMESPACED = True


class StatefulSet(_AppsWorkload):
    KIND = "StatefulSet"
    PLURAL = "statefulsets"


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


WORKLOAD_KINDS: dict[str, type[Resource]] = {
    kind.KIND: kind for kind in (StatefulSet, DaemonSet, Deployment, ReplicaSet, Job, Pod)
}
