"""Whether a pod that its lease has fenced may be replaced, and whether now is the time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from podnic.model import annotations
from podnic.model.base import GROUP
from podnic.model.kube import multus
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import Holder, NICClaim
from podnic.model.objects.nic_node import HEARTBEAT_SECONDS, FencedPod, Lapse, NICNode
from podnic.model.objects.pool import IPPool

TAINT = f"{GROUP}/lease-expired"
"""Keeps replacements off a node until its daemon is heard again."""
_MOST_SILENT = 1 / 3
_SLACK_SECONDS = 2.0


def lapse_of(node: NICNode, held: Iterable[NICClaim]) -> Lapse:
    """Noted with the end of the term, since the holds that name these pods will end next."""
    by_pod: dict[tuple[str, str, str], list[tuple[NICClaim, Holder]]] = defaultdict(list)
    for claim in held:
        if (holder := claim.status.holder) and holder.term is not None and holder.pod_uid:
            by_pod[claim.namespace, holder.pod, holder.pod_uid].append((claim, holder))
    pods = tuple(
        FencedPod(
            namespace=namespace,
            name=name,
            uid=uid,
            pools=tuple(sorted({pool for claim, _ in holds for pool in claim.status.pools})),
            interfaces=tuple(sorted(holder.interface for _, holder in holds)),
            guarded=all(h.nic and h.nic.provider != h.nic.maker for _, h in holds),
        )
        for (namespace, name, uid), holds in sorted(by_pod.items())
    )
    status = node.status
    return Lapse(heartbeat=status.heartbeat, lease_seconds=status.lease_seconds, pods=pods)


def why_left_alone(
    pod: Pod, fenced: FencedPod, pools: Sequence[IPPool], unleased: Iterable[str]
) -> str:
    """Empty if it may be replaced. `unleased` has its interfaces that podnic holds without one."""
    if not any(pool.spec.failover for pool in pools):
        return f"pool {', '.join(fenced.pools)} does not have failover set"
    if paused := next((pool for pool in pools if pool.spec.paused), None):
        return f"pool {paused.name} is paused"
    if (owner := pod.controller) is None or owner.kind in ("DaemonSet", "Node"):
        return "nothing would create it again on another node"
    known = {annotations.PRIMARY_INTERFACE, *multus.interfaces(pod), *unleased}
    if free := sorted(known - set(fenced.interfaces)):
        return f"{free[0]} has no lease, so the pod may still be at work through it"
    if pod.has_net_admin and not fenced.guarded:
        return "it has NET_ADMIN, and so can remove its fence; drop that, or set the pool's guard"
    is_waived = pod.metadata.annotations.get(annotations.FAILOVER_WITH_VOLUMES, "").strip().lower()
    shared = next((each for each in pod.spec.volumes if each.is_shared_and_writable), None)
    if shared and is_waived != "true":
        return (
            f"its node may still write volume {shared.name}; if that is safe, give such pods "
            f'{annotations.FAILOVER_WITH_VOLUMES}: "true"'
        )
    return ""


class Silence(NamedTuple):
    node: NICNode
    seconds: float

    @property
    def usual(self) -> float:
        """The longest that a healthy daemon is silent."""
        status = self.node.status
        lease = status.lapse.lease_seconds if status.lapse and self.node.has_lapsed else 0
        period = (lease or status.lease_seconds or float("inf")) / 4
        return min(period, HEARTBEAT_SECONDS) + _SLACK_SECONDS


def silent_together(one: Silence, everyone: Iterable[Silence]) -> int:
    """How many nodes fell silent with this one, if so many that the fault is hardly theirs. Else 0.

    A node counts only once it has been heard since, or is overdue. One that was silent long before
    does not count.
    """
    silent, heard = 1, 0
    for other in (each for each in everyone if each.node.name != one.node.name):
        if other.seconds > other.usual:
            silent += other.seconds < one.seconds + other.usual
        else:
            heard += other.seconds < one.seconds - one.usual
    return silent if silent > max(1, _MOST_SILENT * (silent + heard)) else 0
