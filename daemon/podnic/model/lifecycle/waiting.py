"""What to tell a pod that waits for a held claim: why, and what ends the wait."""

from podnic.model.kube.core import OUT_OF_SERVICE_TAINT
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.objects.claim import Holder, NICClaim


def advice(claim: NICClaim, holder: Holder, holding: Pod | None, waiting: Pod) -> str:
    """`holding` is the pod that now has the name of the holder's pod."""
    held = f"claim {claim.name} is held by pod {holder.pod or '(unnamed)'} on node {holder.node}"
    if holding and not holding.deleting and not is_gone(holding, holder.pod_uid):
        return f"{held}, {_about_live_holder(holding, waiting)}"
    state = "is gone" if is_gone(holding, holder.pod_uid) else "is still terminating"
    if holder.term is not None:
        return f"{held}, which {state}. If the node stays silent, its lease ends the hold by itself"
    if claim.status.cloud_nic:
        return (
            f"{held}, which {state}. Once it is gone, the hold ends when the cloud confirms the "
            f"detach; see `podnic get cloudnics {claim.status.cloud_nic}`"
        )
    return (
        f"{held}, which {state}, and the node has not let go. If the node is up, check its podnic "
        f"daemon. If it is down, power it off, then run `kubectl taint node {holder.node} "
        f"{OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute` or `podnic release {claim.name} "
        f"-n {claim.namespace} --force`"
    )


def waits_on_itself(waiting: Pod, holding: Pod) -> bool:
    """Whether the holder will only be stopped once the waiting pod is ready."""
    same_workload = holding.uid != waiting.uid and holding.workload == waiting.workload
    rolls = waiting.workload.kind in ("Deployment", "DaemonSet")
    return same_workload and rolls and not holding.deleting


def _about_live_holder(holding: Pod, waiting: Pod) -> str:
    if holding.uid == waiting.uid:
        return "in an earlier sandbox; the wait ends when the runtime has removed that one"
    if waits_on_itself(waiting, holding):
        return (
            f"which is running in the same {waiting.workload.kind}, so a rolling update waits on "
            "itself; set strategy Recreate or maxSurge: 0, and run no more replicas than addresses"
        )
    return "which is running. Nothing is taken from a live pod: delete it, or use another claim"
