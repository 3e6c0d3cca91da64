"""Whether an ADD is for a virtual machine, and whether it stands by for one (rule 18)."""

from collections.abc import Callable

from podnic.ipam.selection.network_request import VETH
from podnic.model import annotations
from podnic.model.errors import InvalidRequest, TryAgain
from podnic.model.objects.claim import Holder
from podnic.model.objects.vxnet import VxNet
from podnic.node.attach.retry import Attempt


def is_for_guest(attempt: Attempt) -> bool:
    requested = attempt.request.requested
    if attempt.call.ipam_type and requested.plug == VETH and requested.insists_on("plug"):
        raise InvalidRequest(
            "another plugin makes this link", fix='remove it, or use "type": "podnic"'
        ).about(requested.sources["plug"])
    return requested.plug == VETH and not attempt.call.ipam_type


def why_no_migration(attempt: Attempt, vxnet: VxNet) -> str:
    if attempt.call.ipam_type:
        return 'podnic is only another plugin\'s IPAM here; use "type": "podnic"'
    if not is_for_guest(attempt):
        return f"it has the NIC itself; set {annotations.PLUG}: {VETH}"
    if not vxnet.provider_spec.MIGRATES:
        return f"VxNet {vxnet.name} is {vxnet.provider}, which has no second link for a standby"
    return ""


def stands_by(attempt: Attempt, node: str) -> bool:
    """Without a holder, or beside an earlier sandbox of its own pod, it is an ordinary ADD."""
    claim, request = attempt.found, attempt.request
    is_asked = request.requested.standby
    if is_asked and request.requested.insists_on("standby") and not is_for_guest(attempt):
        raise InvalidRequest("a standby needs a veth", fix=f"set {annotations.PLUG}: {VETH}").about(
            request.requested.sources["standby"]
        )
    if not (is_asked and claim and (holder := claim.status.holder)):
        if is_asked and not request.requested.insists_on("standby"):
            _refuse_lone_target(attempt)
        return False
    is_own_pod = holder.pod_uid and holder.pod_uid == request.requester.pod.uid
    return not (
        is_own_pod or (holder.node, holder.container_id) == (node, attempt.call.container_id)
    )


def _refuse_lone_target(attempt: Attempt) -> None:
    """The guest still runs elsewhere. But KubeVirt also adds an interface by a migration."""
    status, key = (attempt.found or attempt.request.template).status, attempt.request.template.key
    had_it = any(each.pod_uid == attempt.request.requester.pod.uid for each in status.history[-1:])
    if not had_it and (status.fence or attempt.call.interface == annotations.PRIMARY_INTERFACE):
        raise TryAgain(
            f"the machine cannot migrate, because its pod does not hold claim {key}",
            fix="bring that pod's daemon back, or restart the machine",
        )


def admit(attempt: Attempt, vxnet: VxNet, node: str, is_running: Callable[[Holder], bool]) -> str:
    """Returns the container to stand beside. `is_running` knows this node's standbys."""
    claim = attempt.found
    assert claim is not None
    assert claim.status.holder is not None
    holder, other = claim.status.holder, claim.status.standby
    if why := why_no_migration(attempt, vxnet):
        raise InvalidRequest(f"claim {claim.key} cannot migrate: {why}")
    if not (holder.nic and holder.nic.for_guest):
        raise InvalidRequest(
            f"claim {claim.key} cannot migrate: its holder was not started with "
            f"{annotations.PLUG}: {VETH}",
            fix="restart that pod with it",
        )
    if holder.node == node:
        raise InvalidRequest(f"claim {claim.key} is on node {node} already", fix="use another")
    if other and (other.holder.node != node or is_running(other.holder)):
        raise TryAgain(
            f"claim {claim.key} has a standby already, pod {other.holder.pod or '(unnamed)'} on "
            f"node {other.holder.node}",
            fix="wait for that migration, or force-delete that pod if its node is dead",
        )
    return holder.container_id
