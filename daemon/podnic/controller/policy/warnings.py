"""Telling a pod's owner that a policy or a source check does not hold for it."""

from collections.abc import Sequence

from podnic.controller.context import Context
from podnic.controller.policy.indexes import Indexes
from podnic.controller.policy.sources import Sources
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Key
from podnic.model.kube import multus
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import Holder, NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.policy.rules import DIRECTIONS, Policy
from podnic.runtime.work_queue import WorkQueue

_GATHER_SECONDS = 0.5


def selecting(pod: Pod, holder: Holder, policies: Sequence[Policy]) -> str:
    """The name of a policy that isolates the interface, if any does."""
    network = multus.network_of(pod, holder.interface or PRIMARY_INTERFACE, holder.network)
    names = (
        policy.key.name
        for policy in policies
        if policy.selects(pod) and any((network, each) in policy.rules for each in DIRECTIONS)
    )
    return min(names, default="")


def why_unenforced(policy: str, holder: Holder, mode: str) -> str:
    start, interface = f"policy {policy} selects this pod, but", holder.interface or "its link"
    if policy and holder.nic is None:
        return f"{start} another plugin made {interface}, so podnic ignores it"
    if policy and mode == "off":
        fix = "run its daemon with --network-policy enforce"
        return f"{start} node {holder.node} ignores it on {interface}; {fix}"
    return ""


def why_removable(pod: Pod, holder: Holder, *, is_checked: bool, is_policed: bool) -> str:
    is_exposed = holder.nic and holder.nic.provider == holder.nic.maker and pod.has_net_admin
    if not (is_exposed and (is_checked or is_policed)):
        return ""
    what = "source check" if is_checked else "network policy"
    return (
        f"this pod has NET_ADMIN, so it can remove the {what} of {holder.interface}; "
        "drop that capability, or set the pool's spec.guard and recreate the pod"
    )


class Warnings:
    """Each is given once for each hold and leader."""

    def __init__(self, context: Context, sources: Sources) -> None:
        self._events, self._sources = context.events, sources
        self._pods, self._claims = context.informer(Pod), context.informer(NICClaim)
        self._pools = context.informer(IPPool)
        indexes = Indexes(context)
        self._held_in, self._held_by = indexes.held_in, indexes.claims_by_holder
        self._queue: WorkQueue[Key] = WorkQueue("policy warnings", self._judge, workers=1)
        self._told: dict[Key, dict[str, str]] = {}
        """By claim and reason: the UID of the pod that was told."""

    def start(self) -> None:
        self._claims.listen(self._on_claim)
        self._pods.follow(self._on_pod)
        self._sources.listen(lambda name: self._review(self._held_in.keys(("namespace", name))))
        self._sources.nic_nodes.listen(self._on_node)
        self._queue.start()

    def stop(self) -> None:
        self._queue.stop(timeout=0.5)

    def _review(self, claims: Sequence[Key]) -> None:
        for key in claims:
            self._queue.add(key, _GATHER_SECONDS)

    def _on_claim(self, old: NICClaim | None, new: NICClaim | None) -> None:
        if claim := new or old:
            is_ruled = self._is_checked(claim) or self._sources.in_namespace(claim.namespace)
            self._review([claim.key] if old or is_ruled else [])

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and not (old and old.metadata.labels == new.metadata.labels):
            self._review(self._held_by.keys(new.key))

    def _on_node(self, old: NICNode | None, new: NICNode | None) -> None:
        if old and new and old.status.network_policy != new.status.network_policy:
            self._review(self._held_in.keys(("node", new.name)))

    def _is_checked(self, claim: NICClaim) -> bool:
        pools = map(self._pools.get, claim.status.pools)
        return any(pool and pool.spec.source_check for pool in pools)

    def _judge(self, key: Key) -> None:
        claim = self._claims.get(key.name, key.namespace)
        holder = claim.status.holder if claim else None
        pod = self._pods.get(holder.pod, key.namespace) if holder else None
        if not (claim and holder and pod and holder.pod_uid in ("", pod.uid)):
            self._told.pop(key, None)
            return
        policy = selecting(pod, holder, self._sources.in_namespace(key.namespace))
        mode, is_checked = self._sources.mode_of(holder.node), self._is_checked(claim)
        is_policed = bool(policy) and mode != "off"
        removable = why_removable(pod, holder, is_checked=is_checked, is_policed=is_policed)
        self._tell(key, pod, "PolicyNotEnforced", why_unenforced(policy, holder, mode))
        self._tell(key, pod, "RulesRemovable", removable)

    def _tell(self, claim: Key, pod: Pod, reason: str, message: str) -> None:
        if message and self._told.setdefault(claim, {}).get(reason) != pod.uid:
            self._told[claim][reason] = pod.uid
            self._events.warning(pod, reason, message)
