"""Which claim a pod's interface uses: its name, and how to create it if it is missing."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from podnic.ipam.applicant import Applicant
from podnic.ipam.catalog import Catalog
from podnic.ipam.pool_choice import choose_pools
from podnic.ipam.wishes import Wishes
from podnic.model import annotations, retention, values
from podnic.model.base import FINALIZER, Metadata
from podnic.model.claim import ON_DEMAND_LABEL, NICClaim, NICClaimSpec, Workload
from podnic.model.errors import InvalidRequest
from podnic.model.workloads import CronJob, Job, StatefulSet, StatefulSetSpec

_SCHEDULED_JOB = re.compile(r"(.+)-(2[5-9]|3[0-9])[0-9]{6}")
"""A CronJob names its Job after itself and the minutes since 1970."""


@dataclass(frozen=True)
class Request:
    applicant: Applicant
    wishes: Wishes
    """With an address list cut down to what this claim may have."""
    template: NICClaim
    warning: str = ""
    may_keep: tuple[values.IP, ...] = ()
    """Other addresses of the list, which will do for a claim that already has them."""


def requests_of(applicant: Applicant, wishes: Wishes, catalog: Catalog) -> list[Request]:
    """One request, or for a retained address list one per address, of which any will do."""
    is_list = any(len(listed) > 1 for listed in _by_family(wishes.ips))
    if not is_list or wishes.claim or applicant.pod.workload.kind != StatefulSet.KIND:
        return _requests(applicant, wishes, catalog)
    owner = applicant.owner(StatefulSet)
    spec = owner.spec if owner else StatefulSetSpec()
    own = wishes.with_ips(_by_ordinal(applicant.pod.name, wishes, spec))
    # Scaling changes how such a list is counted, which must not renumber anybody.
    may_keep = wishes.ips if spec.ordinals.start else ()
    return [replace(each, may_keep=may_keep) for each in _requests(applicant, own, catalog)]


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
        name = names.get(request.wishes.ips[0], request.template.name)
        return replace(request, template=request.template.with_metadata(name=name))

    return list(map(led, requests))


def _requests(applicant: Applicant, wishes: Wishes, catalog: Catalog) -> list[Request]:
    pod = applicant.pod
    workload = pod.workload
    if wishes.claim:
        return [_request(applicant, wishes, wishes.claim, retention.ALWAYS)]
    retain = wishes.retain or _default_retention(applicant, wishes, catalog)
    if retain == retention.NEVER:
        return [_unretained(applicant, wishes)]
    link = (applicant.network, applicant.interface)
    if workload.kind == "DaemonSet":
        node = applicant.node.name if applicant.node else pod.spec.node_name
        return [_request(applicant, wishes, _join(workload.name, node, *link), retain)]
    if workload.kind == "StatefulSet" or not pod.metadata.generate_name:
        name = _join(pod.name or applicant.container_id, *link)
        return [_request(applicant, wishes, name, retain)]
    if wishes.ips:
        owner = _cron_job_of(applicant) or workload
        return [
            _request(applicant, wishes.with_ips(slot), _slot_name(owner, slot[0]), retain, of=owner)
            for slot in _slots(wishes.ips)
        ]
    warning = (
        f"retain={retain} has no effect on a pod with a generated name; "
        f"give it {annotations.CLAIM}, or a list of addresses in {annotations.IP}"
    )
    return [_unretained(applicant, wishes, warning)]


def _default_retention(applicant: Applicant, wishes: Wishes, catalog: Catalog) -> str:
    try:
        pools = choose_pools(applicant, wishes, catalog)
    except InvalidRequest:
        pools = []  # An existing claim may need no pool of these. If it does, its plan says so.
    for pool in pools:
        if pool.spec.retain and not catalog.problems[pool.name]:
            return pool.spec.retain
    is_stateful = applicant.pod.workload.kind == "StatefulSet"
    return retention.WORKLOAD if is_stateful else retention.NEVER


def _by_family(ips: Sequence[values.IP]) -> list[list[values.IP]]:
    return [found for version in (4, 6) if (found := [ip for ip in ips if ip.version == version])]


def _by_ordinal(pod_name: str, wishes: Wishes, spec: StatefulSetSpec) -> list[values.IP]:
    """A list counts from 0 if that serves every replica, and else from `ordinals.start`."""
    suffix = pod_name.rpartition("-")[2]
    ordinal = int(suffix) if suffix.isdecimal() else 0
    start, chosen = spec.ordinals.start, []
    for listed in _by_family(wishes.ips):
        first = start if start <= ordinal and len(listed) < start + spec.replicas else 0
        if ordinal - first >= len(listed):
            raise InvalidRequest(
                f"{wishes.sources['ips']}: no IPv{listed[0].version} address for ordinal "
                f"{ordinal}; list at least {ordinal - first + 1}"
            )
        chosen.append(listed[ordinal - first])
        if 0 < first < len(listed):
            # A sibling may have that one, from a time when the list counted from 0.
            chosen += [listed[ordinal % len(listed)], *listed]
    return list(dict.fromkeys(chosen))


def _cron_job_of(applicant: Applicant) -> Workload | None:
    """Each run is another Job, so only the CronJob outlives the pod."""
    workload = applicant.pod.workload
    if workload.kind != Job.KIND:
        return None
    if job := applicant.owner(Job):
        names = [each.name for each in job.metadata.owner_references if each.kind == CronJob.KIND]
    else:
        names = [match[1]] if (match := _SCHEDULED_JOB.fullmatch(workload.name)) else []
    return Workload(kind=CronJob.KIND, name=names[0]) if names else None


def _slots(ips: Sequence[values.IP]) -> list[tuple[values.IP, ...]]:
    return list(zip(*_by_family(ips), strict=False))


def _slot_name(workload: Workload, address: values.IP) -> str:
    return _join(workload.name, re.sub(r"[.:]", "-", address.exploded))


def _unretained(applicant: Applicant, wishes: Wishes, warning: str = "") -> Request:
    pod = applicant.pod
    digest = _digest(pod.uid or applicant.container_id, applicant.interface)
    name = _join(pod.name or applicant.container_id[:12], digest)
    return _request(applicant, wishes, name, retention.NEVER, warning)


def _request(
    applicant: Applicant,
    wishes: Wishes,
    name: str,
    retain: str,
    warning: str = "",
    of: Workload | None = None,
) -> Request:
    pod = applicant.pod
    for_this_pod = retain == retention.NEVER
    marks = {annotations.POD_UID: pod.uid} if for_this_pod and pod.uid else {}
    if not for_this_pod and not wishes.claim:
        marks = {annotations.LINK: f"{applicant.network}/{applicant.interface}"}
    metadata = Metadata(
        name=name,
        namespace=applicant.namespace.name,
        labels={ON_DEMAND_LABEL: "true"},
        annotations=marks,
        finalizers=(FINALIZER,),
    )
    workload = Workload(kind="Pod", name=pod.name) if for_this_pod else of or pod.workload
    spec = NICClaimSpec(
        pools=wishes.pools if wishes.insists_on("pools") else (),
        ips=tuple(map(str, wishes.ips)),
        mac=wishes.mac or None,
        retain=retain,
        workload=workload if pod.name and not wishes.claim else None,
    )
    return Request(applicant, wishes, NICClaim(metadata=metadata, spec=spec), warning)


def _join(*parts: str) -> str:
    """A valid object name that no other parts give."""
    if all(map(values.is_dns_label, parts)) and len(name := ".".join(parts)) <= 253:
        return name
    readable = re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower())[:200].strip("-")
    return f"{readable}-{_digest(*parts)}".lstrip("-")


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]
