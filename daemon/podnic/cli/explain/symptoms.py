"""Why a pod has no network, where no plan would show it: a quota, a fence, or its own events."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from pydantic import Field

from podnic.cli.explain.report import Fact
from podnic.cli.views import times
from podnic.ipam import history
from podnic.model import values
from podnic.model.base import GROUP, Partial, Resource
from podnic.model.kube.pod import Pod
from podnic.model.kube.quantities import UNIT, Quantities
from podnic.model.lifecycle.waiting import waits_on_itself
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.hold_log import HoldEntry
from podnic.store.events import Event
from podnic.store.protocol import Refused, Selector, Store

ENDINGS = {
    "Released": "released by its node",
    "Migrated": "handed over in a live migration",
    "Forced": "ended by podnic release --force",
    "OutOfService": "ended by the out-of-service taint",
    "LeaseExpired": "ended when the node's lease ran out",
    "CloudDetached": "ended when the cloud detached the NIC",
}
_CLAIM_COUNT = f"count/{NICClaim.PLURAL}.{GROUP}"


class _QuotaStatus(Partial):
    hard: Quantities = Field(default_factory=dict)
    used: Quantities = Field(default_factory=dict)


class _ResourceQuota(Resource):
    API_VERSION = "v1"
    KIND = "ResourceQuota"
    PLURAL = "resourcequotas"
    NAMESPACED = True

    status: _QuotaStatus = _QuotaStatus()


def full_quota(store: Store, namespace: str) -> str:
    """Empty if the namespace may have another claim."""
    with suppress(Refused):
        for quota in store.list(_ResourceQuota, Selector(namespace)):
            hard, used = quota.status.hard.get(_CLAIM_COUNT), quota.status.used.get(_CLAIM_COUNT, 0)
            if hard is not None and used >= hard:
                return (
                    f"the quota {quota.name} allows {hard // UNIT} of {_CLAIM_COUNT}, and "
                    f"{used // UNIT} are in use; delete a claim, or have the ResourceQuota raised"
                )
    return ""


def own_rollout(
    store: Store, pod: Pod, ips: Sequence[values.IP], nearby: Sequence[NICClaim]
) -> str:
    """Empty unless pods that only stop once this one is ready have every address that it lists."""
    holders = {ip: each.status.holder for each in nearby for ip in each.ips}
    pods = [
        holder and store.get(Pod, holder.pod, pod.namespace) for holder in map(holders.get, ips)
    ]
    if not (pods and all(each and waits_on_itself(pod, each) for each in pods)):
        return ""
    return (
        f"{pod.workload.kind} {pod.workload.name} waits on its own pod {pods[0] and pods[0].name}, "
        f"which keeps {ips[0]} while it runs; use maxSurge: 0 or the Recreate strategy, and no "
        "more replicas than addresses"
    )


def lost_hold(store: Store, pod: Pod, nearby: Sequence[NICClaim]) -> str:
    """Empty unless a hold of this pod was ended without its node's word."""
    past = [HoldEntry.of(claim, each) for claim in nearby for each in claim.status.history]
    for each in pod.status.pod_ips:
        with suppress(Refused):
            past += history.holds_of(store, values.host_of(each.ip))
    for entry in past:
        if entry.pod_uid == pod.uid and entry.ended_by not in ("", "Released"):
            ending = ENDINGS.get(entry.ended_by, entry.ended_by)
            return (
                f"its hold of {entry.addresses[0]} {ending}, at {times.moment(entry.until)}, so it "
                "has no network; bring its node's daemon back, or delete the pod"
            )
    return ""


def last_warning(store: Store, pod: Pod) -> Iterator[Fact]:
    """kubelet reports there what ADD has answered, or that no daemon did."""
    with suppress(Refused):
        own = Selector(pod.namespace, fields={"involvedObject.uid": pod.uid, "type": "Warning"})
        events = sorted(store.list(Event, own), key=lambda each: each.last_timestamp or "")
        for event in events[-1:]:
            yield "Event", f"{event.reason}: {event.message}"
