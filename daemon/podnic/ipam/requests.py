"""Which claim a pod's interface uses: its name, and how to create it if it is missing."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from podnic.ipam.applicant import Applicant
from podnic.ipam.catalog import Catalog
from podnic.ipam.pool_choice import choose_pools
from podnic.ipam.wishes import Wishes
from podnic.model import annotations, retention, values
from podnic.model.base import FINALIZER, Metadata
from podnic.model.claim import ON_DEMAND_LABEL, NICClaim, NICClaimSpec, Workload
from podnic.model.errors import InvalidRequest


@dataclass(frozen=True)
class Request:
    applicant: Applicant
    wishes: Wishes
    """With an address list cut down to what this claim may have."""
    template: NICClaim
    warning: str = ""


def requests_of(applicant: Applicant, wishes: Wishes, catalog: Catalog) -> list[Request]:
    """One request, or for a retained address list one per address, of which any will do."""
    pod = applicant.pod
    workload = pod.workload
    if workload.kind == "StatefulSet" and not wishes.claim:
        wishes = wishes.with_ips(_by_ordinal(pod.name, wishes))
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
        return [
            _request(applicant, wishes.with_ips(slot), _slot_name(workload, slot[0]), retain)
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


def _by_ordinal(pod_name: str, wishes: Wishes) -> list[values.IP]:
    suffix = pod_name.rpartition("-")[2]
    ordinal = int(suffix) if suffix.isdecimal() else 0
    families = _by_family(wishes.ips)
    if all(len(listed) == 1 for listed in families):
        return list(wishes.ips)
    for listed in families:
        if ordinal >= len(listed):
            raise InvalidRequest(
                f"{wishes.sources['ips']}: no IPv{listed[0].version} address for ordinal "
                f"{ordinal}; list at least {ordinal + 1}"
            )
    return [listed[ordinal] for listed in families]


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
    applicant: Applicant, wishes: Wishes, name: str, retain: str, warning: str = ""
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
    workload = Workload(kind="Pod", name=pod.name) if for_this_pod else pod.workload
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
