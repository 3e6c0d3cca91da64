"""Which claim a pod's interface uses: its name, and how to create it if it is missing."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.network_request import NetworkRequest
from podnic.ipam.selection.pool_choice import choose_pools
from podnic.ipam.selection.requester import Requester
from podnic.model import annotations, values
from podnic.model.base import FINALIZER, Metadata
from podnic.model.errors import InvalidRequest
from podnic.model.kube import multus
from podnic.model.kube.kubevirt import IPAMClaim
from podnic.model.kube.workloads import CronJob, Job, StatefulSet, StatefulSetSpec
from podnic.model.lifecycle import retention
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim, NICClaimSpec, Workload

_SCHEDULED_JOB = re.compile(r"(.+)-(2[5-9]|3[0-9])[0-9]{6}")
"""A CronJob names its Job after itself and the minutes since 1970."""


@dataclass(frozen=True)
class Request:
    requester: Requester
    requested: NetworkRequest
    """With an address list cut down to what this claim may have."""
    template: NICClaim
    warning: str = ""
    may_keep: tuple[values.IP, ...] = ()
    """Other addresses of the list, which will do for a claim that already has them."""


def requests_of(requester: Requester, requested: NetworkRequest, catalog: Catalog) -> list[Request]:
    """One request, or for a retained address list one per address, of which any will do."""
    is_list = any(len(listed) > 1 for listed in _by_family(requested.ips))
    if not is_list or requested.claim or requester.pod.workload.kind != StatefulSet.KIND:
        return _requests(requester, requested, catalog)
    owner = requester.owner(StatefulSet)
    spec = owner.spec if owner else StatefulSetSpec()
    own = requested.with_ips(_by_ordinal(requester.pod.name, requested, spec))
    # Scaling changes how such a list is counted, which must not renumber anybody.
    may_keep = requested.ips if spec.ordinals.start else ()
    return [replace(each, may_keep=may_keep) for each in _requests(requester, own, catalog)]


def is_for_cron_job(request: Request) -> bool:
    workload = request.template.spec.workload
    return workload is not None and workload.kind == CronJob.KIND


def with_claims_of_past_runs(requests: list[Request], claims: Iterable[NICClaim]) -> list[Request]:
    """Lead a CronJob's pod to the claims that podnic 0.1.0 named after one of its Jobs."""
    cron_job = requests[0].template.spec.workload
    if cron_job is None or not is_for_cron_job(requests[0]):
        return requests
    pattern = re.compile(rf"{re.escape(cron_job.name)}-[0-9]+")
    names = {
        address: claim.name
        for claim in claims
        if ON_DEMAND_LABEL in claim.metadata.labels and claim.retained and not claim.deleting
        if (of := claim.spec.workload)
        and (of == cron_job or (of.kind == Job.KIND and pattern.fullmatch(of.name)))
        for address in claim.ips
    }

    def led(request: Request) -> Request:
        name = names.get(request.requested.ips[0], request.template.name)
        return replace(request, template=request.template.with_metadata(name=name))

    return list(map(led, requests))


def _requests(requester: Requester, requested: NetworkRequest, catalog: Catalog) -> list[Request]:
    pod = requester.pod
    workload = pod.workload
    if requested.claim:
        return [_request(requester, requested, requested.claim, retention.ALWAYS)]
    if keeper := _keeper(requester):
        return _kept_by(keeper, requester, requested, catalog)
    retain = requested.retain or _default_retention(requester, requested, catalog)
    if retain == retention.NEVER:
        return [_unretained(requester, requested, catalog)]
    link = (requester.network, requester.interface)
    if workload.kind == "DaemonSet":
        node = requester.node.name if requester.node else pod.spec.node_name
        return [_request(requester, requested, _join(workload.name, node, *link), retain)]
    if workload.kind == "StatefulSet" or not pod.metadata.generate_name:
        name = _join(pod.name or requester.container_id, *link)
        return [_request(requester, requested, name, retain)]
    if requested.ips:
        owner = _cron_job_of(requester) or workload
        return _per_slot(requester, requested, retain, owner, owner)
    warning = (
        f"retain={retain} has no effect on a pod with a generated name; "
        f"give it {annotations.CLAIM}, or a list of addresses in {annotations.IP}"
    )
    return [_unretained(requester, requested, catalog, warning)]


def _keeper(requester: Requester) -> Workload | None:
    """What keeps the pod's addresses, although its name is new each time."""
    if name := multus.ipam_claim(requester.pod, requester.interface):
        return Workload(kind=IPAMClaim.KIND, name=name)
    return requester.pod.workload if requester.pod.runs_machine else None


def _kept_by(
    keeper: Workload, requester: Requester, requested: NetworkRequest, catalog: Catalog
) -> list[Request]:
    """A migration's two pods must share a claim, so neither may have one for itself alone."""
    retain = requested.retain or _default_retention(requester, requested, catalog)
    if retain == retention.NEVER and requested.insists_on("retain"):
        raise InvalidRequest(
            f"{keeper.kind} {keeper.name} needs a claim that outlives the pod",
            fix="remove it, or give an idle time such as 1m",
        ).about(requested.sources["retain"])
    retain = retention.WORKLOAD if retain == retention.NEVER else retain
    named = requester.pod.workload if requester.pod.runs_machine else keeper
    if requested.ips:
        return _per_slot(requester, requested, retain, named, keeper)
    name = _join(named.name, requester.network, requester.interface)
    return [_request(requester, requested, name, retain, of=keeper)]


def _per_slot(
    requester: Requester, requested: NetworkRequest, retain: str, named: Workload, of: Workload
) -> list[Request]:
    return [
        _request(requester, requested.with_ips(slot), _slot_name(named, slot[0]), retain, of=of)
        for slot in _slots(requested.ips)
    ]


def _default_retention(requester: Requester, requested: NetworkRequest, catalog: Catalog) -> str:
    try:
        pools = choose_pools(requester, requested, catalog)
    except InvalidRequest:
        pools = []  # An existing claim may need no pool of these. If it does, its plan says so.
    for pool in pools:
        if pool.spec.retain and not catalog.problems[pool.name]:
            return pool.spec.retain
    is_stateful = requester.pod.workload.kind == "StatefulSet"
    return retention.WORKLOAD if is_stateful else retention.NEVER


def _by_family(ips: Sequence[values.IP]) -> list[list[values.IP]]:
    return [found for version in (4, 6) if (found := [ip for ip in ips if ip.version == version])]


def _by_ordinal(pod_name: str, requested: NetworkRequest, spec: StatefulSetSpec) -> list[values.IP]:
    """A list counts from 0 if that serves every replica, and else from `ordinals.start`."""
    suffix = pod_name.rpartition("-")[2]
    ordinal = int(suffix) if suffix.isdecimal() else 0
    start, chosen = spec.ordinals.start, []
    for listed in _by_family(requested.ips):
        first = start if start <= ordinal and len(listed) < start + spec.replicas else 0
        if ordinal - first >= len(listed):
            raise InvalidRequest(
                f"no IPv{listed[0].version} address for ordinal {ordinal}",
                fix=f"list at least {ordinal - first + 1}",
            ).about(requested.sources["ips"])
        chosen.append(listed[ordinal - first])
        if 0 < first < len(listed):
            # A sibling may have that one, from a time when the list counted from 0.
            chosen += [listed[ordinal % len(listed)], *listed]
    return list(dict.fromkeys(chosen))


def _cron_job_of(requester: Requester) -> Workload | None:
    """Each run is another Job, so only the CronJob outlives the pod."""
    workload = requester.pod.workload
    if workload.kind != Job.KIND:
        return None
    if job := requester.owner(Job):
        names = [each.name for each in job.metadata.owner_references if each.kind == CronJob.KIND]
    else:
        names = [match[1]] if (match := _SCHEDULED_JOB.fullmatch(workload.name)) else []
    return Workload(kind=CronJob.KIND, name=names[0]) if names else None


def _slots(ips: Sequence[values.IP]) -> list[tuple[values.IP, ...]]:
    return list(zip(*_by_family(ips), strict=False))


def _slot_name(workload: Workload, address: values.IP) -> str:
    return _join(workload.name, re.sub(r"[.:]", "-", address.exploded))


def _unretained(
    requester: Requester, requested: NetworkRequest, catalog: Catalog, warning: str = ""
) -> Request:
    pod = requester.pod
    digest = _digest(pod.uid or requester.container_id, requester.interface)
    name = _join(pod.name or requester.container_id[:12], digest)
    request = _request(requester, requested, name, retention.NEVER, warning)
    if not (catalog.has_reuse_delay and pod.name):
        return request
    workload, template = _cron_job_of(requester) or pod.workload, request.template
    note = {annotations.WORKLOAD: f"{workload.kind}/{workload.name}"}
    marked = template.with_metadata(annotations=template.metadata.annotations | note)
    return replace(request, template=marked)


def _request(
    requester: Requester,
    requested: NetworkRequest,
    name: str,
    retain: str,
    warning: str = "",
    of: Workload | None = None,
) -> Request:
    pod = requester.pod
    for_this_pod = retain == retention.NEVER
    marks = {annotations.POD_UID: pod.uid} if for_this_pod and pod.uid else {}
    if not for_this_pod and not requested.claim:
        marks = {annotations.LINK: f"{requester.network}/{requester.interface}"}
    metadata = Metadata(
        name=name,
        namespace=requester.namespace.name,
        labels={ON_DEMAND_LABEL: "true"},
        annotations=marks,
        finalizers=(FINALIZER,),
    )
    workload = Workload(kind="Pod", name=pod.name) if for_this_pod else of or pod.workload
    spec = NICClaimSpec(
        pools=requested.pools if requested.insists_on("pools") else (),
        ips=tuple(map(str, requested.ips)),
        mac=requested.mac or None,
        retain=retain,
        workload=workload if pod.name and not requested.claim else None,
    )
    return Request(requester, requested, NICClaim(metadata=metadata, spec=spec), warning)


def _join(*parts: str) -> str:
    """A valid object name that no other parts give."""
    if all(map(values.is_dns_label, parts)) and len(name := ".".join(parts)) <= 253:
        return name
    readable = re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower())[:200].strip("-")
    return f"{readable}-{_digest(*parts)}".lstrip("-")


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]
