"""A claim: what it has, who holds it and held it, and what anybody waits for."""

from collections.abc import Iterator

from podnic.cli.explain import blockers
from podnic.cli.explain.report import HIDDEN, Fact, Section, readable
from podnic.cli.explain.symptoms import ENDINGS
from podnic.cli.views import times
from podnic.ipam.claiming import user_claims
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.stranding import marked, why_stranded
from podnic.model.base import Metadata
from podnic.model.errors import InvalidRequest, TryAgain
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.lifecycle import retention, waiting
from podnic.model.objects.claim import Holder, NICClaim, PastHold, PodOnNode
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import Exporting, NICNode
from podnic.store.protocol import Conflict, Refused, Store, Unavailable


def describe(store: Store, claim: NICClaim, waiter: Pod | None = None) -> Section:
    """`waiter` is a pod that needs the claim, although no ADD may have said so yet."""
    if claim.status.addresses and not store.has_cluster:  # where no controller may run
        claim = marked(claim, why_stranded(claim, Catalog.read(store)))
    facts = [
        *_possessions(claim),
        *readable(_holder(store, claim)),
        *readable(_cloud_nic(store, claim)),
        *_waits(store, claim, waiter),
        *(("History", _past(each)) for each in reversed(claim.status.history)),
    ]
    phase = claim.status.phase or "Pending"
    return Section(f"Claim {claim.key}: {phase}{', being deleted' * claim.deleting}", facts)


def _possessions(claim: NICClaim) -> Iterator[Fact]:
    status = claim.status
    for address, pool in zip(status.addresses, status.pools, strict=False):
        yield "Addresses", f"{address} from pool {pool} on VxNet {status.vxnet}"
    if status.addresses:
        yield "MAC", status.mac or "that of whichever NIC the pod gets"
    yield "Kept", _retention(claim)


def _retention(claim: NICClaim) -> str:
    workload = claim.spec.workload
    if claim.deleting or not claim.retained:
        return "until its pod ends"
    if retention.idle_time(claim.retain):
        return f"until no pod has held it for {claim.retain}"
    if claim.retain == retention.WORKLOAD and workload:
        grace = times.span(retention.WORKLOAD_GRACE.total_seconds())
        since = claim.status.orphaned_since
        gone = f", as they have been since {times.moment(since)}" if since else ""
        return f"until {grace} after {workload.kind} {workload.name} and its pods are gone{gone}"
    return f"until `podnic delete claim {claim.name} -n {claim.namespace}`"


def _holder(store: Store, claim: NICClaim) -> Iterator[Fact]:
    holder = claim.status.holder
    if holder is None:
        since = claim.status.idle_since
        yield "Holder", f"none since {times.moment(since)}" if since else "none so far"
        return
    yield "Holder", f"{_who(holder)}, since {times.moment(holder.since)}"
    if holder.container_id:
        yield "Holder", f"{holder.interface} in container {holder.container_id[:12]}"
    node = store.get(NICNode, holder.node)
    if node and node.status.heartbeat:
        lease = "; the hold is leased" if holder.term is not None else ""
        yield "Holder", f"its node last reported at {times.moment(node.status.heartbeat)}{lease}"
        if (reach := node.reach(claim.status.vxnet)) and reach.exporting:
            yield from _exporting(claim, holder, reach.exporting)
        if holder.term is not None and blockers.has_lapsed(node, holder.term):
            yield (
                "Caution",
                (
                    f"the lease has lapsed, so the pod has no network; bring the daemon on node "
                    f"{node.name} back, or delete the pod"
                ),
            )


def _exporting(claim: NICClaim, holder: Holder, report: Exporting) -> Iterator[Fact]:
    table = holder.nic.table if holder.nic else report.table
    for ip in map(str, claim.ips):
        state = "missing from" if ip in report.missing else "in"
        yield "Route", f"{ip} is {state} table {table} of that node"
    if report.has_speaker:
        yield "Route", "the node has a BGP session to export it by"
    else:
        yield "Caution", "the node has no BGP session, so no router knows of it; start its speaker"


def _cloud_nic(store: Store, claim: NICClaim) -> Iterator[Fact]:
    if claim.status.cloud_nic and (nic := store.get(CloudNIC, claim.status.cloud_nic)):
        place = f" (node {nic.status.node})" if nic.status.node else ""
        moving = nic.spec.node not in ("", nic.status.node)
        goal = f"; the controller is to attach it to node {nic.spec.node}" * moving
        yield "Cloud NIC", f"{nic.name} is {nic.status.phase}{place}{goal}"
        yield from blockers.reported(nic.status.conditions)


def _waits(store: Store, claim: NICClaim, waiter: Pod | None) -> Iterator[Fact]:
    status = claim.status
    if move := status.move:
        yield "Moving", f"to node {move.node}, as asked at {times.moment(move.requested_at)}"
    if standby := status.standby:
        target = f"to {_who(standby.holder)}, since {times.moment(standby.holder.since)}"
        yield "Migrating", f"{target}; that pod is mute until the holder has been silenced"
        if standby.announced and status.holder:
            node = status.holder.node
            yield "Caution", f"the guest has arrived, and waits for the daemon on node {node}"
    if wanted := status.wanted_by:
        yield "Wanted by", f"{_who(wanted)}, since {times.moment(wanted.since)}"
    if status.holder and (why := _why_held(store, claim, status.holder, waiter)):
        yield "Waiting", why
    reported = list(blockers.reported(status.conditions))
    yield from reported
    if not (status.addresses or reported or waiter):
        yield "Waiting", _why_unbound(store, claim)
    if fence := status.fence:
        where = f" on node {fence.node}" if fence.node else ""
        yield "Caution", f"the address may be in use{where}, so its next pod probes the wire first"


def _why_held(store: Store, claim: NICClaim, holder: Holder, waiter: Pod | None) -> str:
    wanted = claim.status.wanted_by
    if not (store.has_cluster and holder.pod):
        if not (wanted or waiter or claim.deleting):
            return ""
        return (
            f"for the DEL of {_who(holder)}. Stop that pod; if it or its node is dead, run "
            f"`podnic release {claim.name} -n {claim.namespace} --force`"
        )
    holding = store.get(Pod, holder.pod, claim.namespace)
    if wanted and not waiter:
        waiter = store.get(Pod, wanted.pod, claim.namespace)
    if holding and not (waiter or is_gone(holding, holder.pod_uid)):
        stop = f"`kubectl delete pod {holder.pod} -n {claim.namespace}`"
        return f"its deletion waits for the pod to end; run {stop}" if claim.deleting else ""
    return waiting.advice(claim, holder, holding, waiter or Pod(metadata=Metadata(name="")))


def _why_unbound(store: Store, claim: NICClaim) -> str:
    if user_claims.names_nothing(claim):
        return "for its first pod, whose pools decide its addresses"
    try:
        plan = user_claims.plan_ahead(store, claim, Catalog.read(store))
    except (Conflict, Unavailable):
        raise
    except Refused:
        return f"for its addresses; {HIDDEN}"
    except (InvalidRequest, TryAgain) as error:
        return str(error)
    return blockers.shortage(store, plan, claim) or "for its first pod; nothing stands in the way"


def _past(hold: PastHold) -> str:
    length = times.span(hold.until.timestamp() - hold.since.timestamp()) if hold.since else ""
    ending = ENDINGS.get(hold.ended_by, hold.ended_by)
    return f"{_who(hold)}{length and f' for {length}'}, until {times.moment(hold.until)}: {ending}"


def _who(pod: PodOnNode) -> str:
    return f"pod {pod.pod or '(unnamed)'} on node {pod.node}"
