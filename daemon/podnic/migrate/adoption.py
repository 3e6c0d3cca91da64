"""Which claim each live interface gets: the one that its pod's next ADD will look for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from podnic.ipam.allocation import orphans
from podnic.ipam.selection import plans
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import Request, requests_of
from podnic.ipam.selection.network_request import NetworkRequest, Setting
from podnic.ipam.selection.requester import DEFAULT_NETWORK, Requester, bare_namespace
from podnic.migrate.attachments import Attachment
from podnic.migrate.cluster import Cluster
from podnic.migrate.findings import Findings
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Key
from podnic.model.errors import InvalidRequest, PodnicError
from podnic.model.kube import multus
from podnic.model.lifecycle import holds, retention
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.claim import Holder, NICClaim


@dataclass(frozen=True)
class Adoption:
    claim: NICClaim
    """As it should end up: bound, and held."""
    user: str


def adoptions_of(
    attachments: Iterable[Attachment], cluster: Cluster, catalog: Catalog, findings: Findings
) -> list[Adoption]:
    """Those that are still to do. `catalog` is what it will be after the migration."""
    adoptions: dict[Key, Adoption] = {}
    holders = (claim.status.holder for claim in cluster.claims.values())
    taken = {(each.node, each.container_id, each.interface) for each in holders if each}
    for attachment in attachments:
        owners = list(_owners(attachment, cluster))
        if any(claim and _is_holder(claim, attachment) for _, claim in owners):
            _check_nothing_is_missing(attachment, owners, findings)
            continue
        requests = _requests(attachment, cluster, catalog, findings)
        templates = [
            each.template
            for each in requests
            if each.template.key not in adoptions
            and _can_take(cluster.claims.get(each.template.key), attachment)
        ]
        if not templates:
            findings.faults.append(
                f"{attachment.seen.user} cannot be adopted: claim {requests[-1].template.key} is "
                "in other use; delete the pod or the claim"
            )
            continue
        seen = attachment.seen
        # A daemon knows a hold by container and interface, so only one hold may name them. It
        # knows a further claim of that interface by the sandbox that has its address.
        place = (seen.node, seen.container_id, seen.interface)
        container_id = "" if place in taken else seen.container_id
        claim = _adopted(templates[0], attachment, catalog, container_id)
        if not _is_obstructed(claim, attachment, owners, findings):
            taken.add(place)
            adoptions[claim.key] = Adoption(claim, attachment.seen.user)
            findings.notes += _surprises(requests[0], claim, attachment, catalog)
    return list(adoptions.values())


_Owner = tuple[Allocation, NICClaim | None]


def _owners(attachment: Attachment, cluster: Cluster) -> Iterator[_Owner]:
    """Who has these addresses in podnic already. None stands for a CloudNIC."""
    for address in attachment.addresses:
        if allocation := cluster.allocations.get(allocation_name(attachment.vxnet, address)):
            if allocation.spec.claim:
                claim = cluster.claims.get(allocation.spec.claim.key)
                if not orphans.is_orphan(allocation, claim):
                    yield allocation, claim
            else:
                on_nic = (claim for claim in cluster.claims.values() if claim.status.cloud_nic)
                yield allocation, next((claim for claim in on_nic if address in claim.ips), None)


def _is_holder(claim: NICClaim, attachment: Attachment) -> bool:
    holder, seen = claim.status.holder, attachment.seen
    if holder is None or holder.node != seen.node:
        return False
    by_pod = bool(seen.pod.uid) and holder.pod_uid == seen.pod.uid
    is_nameless = not (holder.pod_uid or holder.container_id or seen.pod.uid)
    by_container = bool(seen.container_id) and holder.container_id == seen.container_id
    return by_pod or by_container or is_nameless


def _check_nothing_is_missing(
    attachment: Attachment, owners: list[_Owner], findings: Findings
) -> None:
    held = {
        ip for _, claim in owners if claim and _is_holder(claim, attachment) for ip in claim.ips
    }
    for address in attachment.addresses.keys() - held:
        findings.faults.append(
            f"{attachment.seen.user} was adopted without {address}, and a claim cannot gain an "
            "address; delete the pod, and run this again"
        )


def _is_obstructed(
    claim: NICClaim, attachment: Attachment, owners: list[_Owner], findings: Findings
) -> bool:
    seen = attachment.seen
    rivals = [(each, owner) for each, owner in owners if not owner or owner.key != claim.key]
    for allocation, owner in rivals:
        rival = f"claim {owner.key}" if owner else f"Allocation {allocation.name}"
        clash = f"{allocation.spec.address} of {seen.user} belongs to {rival}"
        if seen.live:
            findings.faults.append(f"{clash}; delete the pod or the claim")
        else:
            findings.notes.append(f"{clash}, and the pod is gone; it is left alone")
    return bool(rivals)


def _requests(
    attachment: Attachment, cluster: Cluster, catalog: Catalog, findings: Findings
) -> list[Request]:
    """Best first. The last two end with the sandbox, and the very last is named by address."""
    seen = attachment.seen
    requester = Requester(
        seen.pod,
        cluster.namespaces.get(seen.pod.namespace) or bare_namespace("default"),
        cluster.nodes.get(seen.node),
        seen.interface,
        _network_of(attachment),
        seen.container_id,
    )
    pools = ",".join(pool.name for pool in attachment.addresses.values())
    wanted = []
    try:
        if seen.live:
            requested = requester.requested(config=[Setting("pools", "the migration", pools)])
            wanted = requests_of(requester, requested, catalog)
    except InvalidRequest as error:
        findings.notes.append(f"{seen.user} will not start again as it is: {error}")
    if len(wanted) > 1:
        wanted = [each for each in wanted if attachment.addresses.keys() & set(each.requested.ips)]
    (unretained,) = requests_of(requester, NetworkRequest(retain=retention.NEVER), catalog)
    by_address = f"adopted.{allocation_name(attachment.vxnet, next(iter(attachment.addresses)))}"
    last = Request(
        requester, unretained.requested, unretained.template.with_metadata(name=by_address)
    )
    return [*wanted, unretained, last]


def _network_of(attachment: Attachment) -> str:
    seen = attachment.seen
    if seen.interface == PRIMARY_INTERFACE:
        return DEFAULT_NETWORK  # `ipam.adopted` leads an ADD on any other network here.
    return seen.network or seen.pool  # nv-ipam's default pool is named like the network.


def _can_take(stored: NICClaim | None, attachment: Attachment) -> bool:
    if stored is None:
        return True
    same = (stored.status.vxnet, set(stored.ips)) == (attachment.vxnet, set(attachment.addresses))
    return not stored.status.holder and not stored.deleting and (same or not stored.ips)


def _adopted(
    template: NICClaim, attachment: Attachment, catalog: Catalog, container_id: str
) -> NICClaim:
    seen, vxnet = attachment.seen, catalog.vxnets[attachment.vxnet]
    in_order = sorted(attachment.addresses.items(), key=lambda each: each[0].version)
    addresses = {f"{ip}/{pool.subnet.prefixlen}": pool.name for ip, pool in in_order}
    holder = Holder(
        node=seen.node,
        pod=seen.pod.name,
        podUID=seen.pod.uid,
        containerID=container_id,
        interface=seen.interface,
        network=_network_of(attachment),
        default_network=multus.default_network(seen.pod) * (seen.interface == PRIMARY_INTERFACE),
    )
    # The link's MAC is another plugin's. The claim gets one with its first link from podnic.
    return holds.take(holds.bind(template, vxnet.name, addresses, ""), holder)


def _surprises(
    request: Request, claim: NICClaim, attachment: Attachment, catalog: Catalog
) -> Iterator[str]:
    """What would happen to the pod's successor, other than getting the same address."""
    if not (request.template.retained and attachment.seen.live):
        return
    user = attachment.seen.user
    if claim.key != request.template.key:
        yield f"{user} keeps its address only until it stops: claim {request.template.key} is taken"
        return
    try:
        plans.plan(request, claim, catalog)
    except PodnicError as error:
        yield f"{user} will not start again as it is: {error}"
