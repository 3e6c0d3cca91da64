"""Taking the picture of the cluster that a fit is judged on."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from podnic.model.kube.placement import CSINode, DisruptionBudget, PersistentVolume, VolumeClaim
from podnic.model.kube.pod import Pod
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.network.view import View
from podnic.scheduler.preemption.record import round_of

_OVERDUE = timedelta(seconds=60)


def is_leaving(pod: Pod, at: datetime) -> bool:
    """Whether its room can be counted on. A pod that is long past its grace period is stuck."""
    due = pod.metadata.deletion_timestamp
    return due is not None and at < due + _OVERDUE


def cluster_for(
    pod: Pod,
    view: View,
    at: datetime,
    *,
    volume_claims: Sequence[VolumeClaim] = (),
    volumes: Sequence[PersistentVolume] = (),
    csi_nodes: Sequence[CSINode] = (),
    budgets: Sequence[DisruptionBudget] = (),
) -> Cluster:
    """As it will be once leaving pods are gone, and those that room was made for have come."""
    residents = []
    for other in view.pods.items():
        if other.metadata.uid == pod.metadata.uid or other.finished or is_leaving(other, at):
            continue
        if other.node:
            residents.append(other)
        elif other.spec.priority >= pod.spec.priority and (node := _promised_node(other, at)):
            residents.append(other.with_spec(node_name=node))
    return Cluster(
        nodes={node.name: node for node in view.nodes.items()},
        residents=residents,
        namespace_labels={each.name: each.metadata.labels for each in view.namespaces.items()},
        budgets=budgets,
        volume_claims={claim.key: claim for claim in volume_claims},
        volumes={volume.name: volume for volume in volumes},
        csi_nodes={node.name: node for node in csi_nodes},
    )


def _promised_node(pod: Pod, at: datetime) -> str:
    made = round_of(pod)
    return made.node if made and made.keeps_room(at) else pod.status.nominated_node_name
