"""Readying a DaemonSet pod's NIC before the pod is bound: its node is known from the start."""

from contextlib import suppress

from podnic.ipam.claiming import cloud_nics
from podnic.model.base import now
from podnic.model.errors import InvalidRequest
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import Move
from podnic.scheduler.leader import pending_claims
from podnic.scheduler.network.judge import Judge
from podnic.scheduler.network.steering import STEERING_SECONDS
from podnic.scheduler.network.supply import Grant
from podnic.scheduler.passes import for_each
from podnic.store.protocol import Conflict, Store


class EarlyNICs:
    def __init__(self, store: Store, judge: Judge) -> None:
        self._store = store
        self._judge = judge

    def run(self) -> None:
        for_each(self._judge.view.pods_by["pending"], self._consider)

    def _consider(self, pod: Pod) -> None:
        node = pod.daemon_node
        if node and pod.age(now()) < STEERING_SECONDS:
            verdict = self._judge.verdict(pod, now())
            for grant in [] if verdict.reasons([node]) else verdict.grants_on(node):
                # What the pod asks wrongly, its ADD will tell it.
                with suppress(Conflict, InvalidRequest):
                    self._ready(grant, pod, node)

    def _ready(self, grant: Grant, pod: Pod, node: str) -> None:
        claim = grant.claim
        if claim.status.holder or claim.status.move or claim.deleting:
            return
        if not claim.status.addresses:
            self._order(grant, pod, node)
            return
        # The node's daemon fetches the NIC of a claim that is sent to it.
        move = Move(node=node, podUID="", requested_at=pod.metadata.creation_timestamp or now())
        self._store.update_status(claim.with_status(move=move))

    def _order(self, grant: Grant, pod: Pod, node: str) -> None:
        """Only a cloud NIC takes time to make, and only if the node has no spare one."""
        spares = self._judge.view.cloud_nics_by
        warm = (nic for source in grant.sources for nic in spares["spare in", source.pool.name])
        if not grant.option.vxnet.assigns_addresses or any(nic.spec.node == node for nic in warm):
            return
        claim = pending_claims.make_ahead(self._store, grant.claim, pod)
        if not claim.status.addresses:
            desired = cloud_nics.desired_nic(claim, grant.option, claim.spec.mac or "", node)
            cloud_nics.request(self._store, grant.option.vxnet, desired)
