"""All that must be true before a pod is evicted for a move. Nothing is changed here."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from podnic.model import annotations
from podnic.model.errors import InvalidRequest
from podnic.model.kube.core import Node
from podnic.model.kube.placement import CSINode, PersistentVolume, VolumeClaim
from podnic.model.kube.pod import Pod, PodSpec, PodStatus
from podnic.model.objects.claim import NICClaim
from podnic.scheduler.fit import node_rules, snapshot
from podnic.scheduler.fit.constraints import blocks_now
from podnic.scheduler.fit.survey import Survey
from podnic.scheduler.network.demands import claims_of
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.network.view import View
from podnic.store.protocol import Selector, Store


def claims_to_send(pod: Pod, judge: Judge) -> list[NICClaim]:
    """The pod's claims that its successor would take over."""
    held = judge.view.claims_by["held by", pod.uid]
    if not held:
        raise InvalidRequest(
            f"pod {pod.key} holds no address from podnic, so there is nothing to move",
            fix=f"see `podnic explain {pod.name} -n {pod.namespace}`",
        )
    demands = judge.demands.on(_successor(pod), pod.node, judge.view.topology)
    inherited = {claim.key for claim in claims_of(demands)}
    # Without demands, the filter's reason will say what is wrong.
    kept = [each for each in held if each.retained and (each.key in inherited or not demands)]
    for claim in held:
        if claim.deleting:
            raise InvalidRequest(f"claim {claim.key} is being deleted, so it would not be retained")
        if claim not in kept and (not kept or _interface(claim) == annotations.PRIMARY_INTERFACE):
            raise InvalidRequest(
                f"the address {claim.ips[0]} of pod {pod.key} is not retained, so its successor "
                "would get another",
                fix=f"use a StatefulSet, or give the pod {annotations.CLAIM}",
            )
    return kept


def check_template(template: PodSpec | None, pod: Pod, target: Node) -> None:
    """The successor is made from the workload's template, which may be newer than the pod."""
    if template and template.node_name:
        why = f"its template sets nodeName {template.node_name}, so no scheduler would place it"
        raise _cannot(pod, target, why)
    if template and not node_rules.selects(pod.replace(spec=template), target):
        raise _cannot(pod, target, "the node does not match the pod's node selector or affinity")


def check_fit(store: Store, view: View, pod: Pod, target: Node, at: datetime) -> None:
    has_volumes = any(each.persistent_volume_claim for each in pod.spec.volumes)
    cluster = snapshot.cluster_for(
        pod,
        view,
        at,
        volume_claims=store.list(VolumeClaim) if has_volumes else (),
        volumes=store.list(PersistentVolume) if has_volumes else (),
        csi_nodes=_csi_node(store, target) if has_volumes else (),
    )
    survey = Survey(_successor(pod), cluster)
    if refusal := survey.refusal(target):
        raise _cannot(pod, target, refusal)
    for constraint in filter(blocks_now, survey.constraints(target)):
        raise _cannot(pod, target, f"it needs {constraint.reason}")
    for unknown in survey.unknowns():
        raise InvalidRequest(
            f"podnic cannot tell whether node {target.name} can take pod {pod.key}, "
            f"since the pod has {unknown}"
        )


def check_network(
    judge: Judge, pod: Pod, claims: Sequence[NICClaim], target: Node, at: datetime
) -> None:
    # Of a list of addresses, the successor is to get the very one that the pod holds.
    requested = pod.metadata.annotations
    kept = {key: text for key, text in requested.items() if not key.startswith(annotations.IP)}
    named = {f"{annotations.CLAIM}.{_interface(claim)}": claim.name for claim in claims}
    successor = _successor(pod).with_metadata(annotations=kept | named, creation_timestamp=at)
    verdict = judge.verdict(successor, at, steered=False)
    for reason in verdict.reasons([target.name]).values():
        raise _cannot(pod, target, f"the extender would say: {reason}")


def followers(view: View, pod: Pod, claims: Sequence[NICClaim]) -> Iterator[Pod]:
    names = {claim.name for claim in claims}
    for other in view.pods_by["on", pod.node]:
        followed = other.metadata.annotations.get(annotations.COLOCATE_WITH, "").strip()
        if other.namespace == pod.namespace and followed in names:
            yield other


def _successor(pod: Pod) -> Pod:
    keeps_name = pod.workload.kind == "StatefulSet" or not pod.metadata.generate_name
    name = pod.name if keeps_name else f"{pod.metadata.generate_name}next"
    lasting = tuple(volume for volume in pod.spec.volumes if volume.ephemeral is None)
    renewed = pod.with_metadata(name=name, uid=f"after-{pod.uid}").replace(status=PodStatus())
    return renewed.with_spec(node_name="", volumes=lasting)


def _interface(claim: NICClaim) -> str:
    holder = claim.status.holder
    return (holder.interface if holder else "") or annotations.PRIMARY_INTERFACE


def _csi_node(store: Store, node: Node) -> list[CSINode]:
    return store.list(CSINode, Selector(fields={"metadata.name": node.name}))


def _cannot(pod: Pod, target: Node, why: str) -> InvalidRequest:
    return InvalidRequest(f"node {target.name} cannot take pod {pod.key}: {why}")
