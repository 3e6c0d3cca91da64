"""What every step works with."""

from collections.abc import Callable
from dataclasses import dataclass

from podnic.controller.cloud.api.client import Client
from podnic.controller.cloud.write_cache import WriteCache
from podnic.ipam.allocation.allocator import Allocator
from podnic.model.base import Metadata
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.store.events import Recorder
from podnic.store.protocol import Store


@dataclass(frozen=True)
class Tools:
    store: Store
    write_cache: WriteCache
    cloud: Client
    events: Recorder
    clock: Callable[[], float]
    allocator: Callable[[str], Allocator]
    """For a node, whose block it prefers."""

    def fresh_claim(self, nic: CloudNIC) -> NICClaim | None:
        owner = nic.spec.claim
        claim = self.store.get(NICClaim, owner.name, owner.namespace) if owner else None
        return claim if claim and nic.belongs_to(claim) else None

    def holder_is_gone(self, claim: NICClaim) -> bool:
        """By a fresh read. Without a cluster, or a pod's name, nothing proves it."""
        holder = claim.status.holder
        if not (holder and holder.pod and self.store.has_cluster):
            return False
        return is_gone(self.store.get(Pod, holder.pod, claim.namespace), holder.pod_uid)

    def warn_pods(self, claim: NICClaim, reason: str, message: str) -> None:
        """Tell the claim, the pod that holds it and the pod that waits for it."""
        self.events.warning(claim, reason, message)
        for each in (claim.status.holder, claim.status.wanted_by):
            if each and each.pod:
                metadata = Metadata(name=each.pod, namespace=claim.namespace, uid=each.pod_uid)
                self.events.warning(Pod(metadata=metadata), reason, message)
