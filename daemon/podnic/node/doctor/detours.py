"""Rules on the node that send a pod's packets another way than the node's own."""

from collections.abc import Iterator, Sequence

from podnic.model import values
from podnic.model.attachment import Attachment
from podnic.model.findings import Finding, fault
from podnic.model.values import IP
from podnic.net import side_links
from podnic.net.netlink import links, routes
from podnic.net.netns.sandbox import Host

_FIX = (
    "find it with `ip rule`, and remove it; if another network plugin has left it, see that "
    "plugin's migration guide"
)


def detours(host: Host, records: Sequence[Attachment]) -> Iterator[Finding]:
    """The kernel is asked how it would route each pod's packet, once a Service has a backend."""
    served = [each for each in records if each.has_service_path and each.phase == "Ready"]
    locals_ = [ip for record in served[:2] for ip in record.claim.ips]
    for record in served:
        index, config = record.own_link
        side = links.named(host, side_links.node_name(index))
        far = (values.parse_network(cidr)[0] for cidr in config.host_cidrs)
        targets = (*locals_, *map(values.parse_ip, config.gateways), *far)
        found = (_detour(host, side.index, record.claim.ips, to) for to in targets if side)
        if message := next(filter(None, found), ""):
            pod = record.log_fields()["pod"] or record.container_id
            yield fault(f"route of pod {pod}", message, _FIX)


def _detour(host: Host, side: int, sources: Sequence[IP], target: IP) -> str:
    for source in (each for each in sources if each.version == target.version and each != target):
        usual = routes.link_towards(host, target)
        taken = routes.link_for_packet(host, source, side, target)
        if usual and taken and taken != usual and not routes.is_local(host, target):
            wrong, right = (links.name_at(host, each) for each in (taken, usual))
            return (
                f"a routing rule sends its packets to {target} out of {wrong}, and not {right}, so "
                "Services may not answer"
            )
    return ""
