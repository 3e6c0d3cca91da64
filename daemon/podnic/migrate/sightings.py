"""Where addresses are seen in use. This file reads what pods show."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import TypeAdapter

from podnic.migrate.cluster import Cluster
from podnic.migrate.findings import Findings
from podnic.model import values
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.base import Partial
from podnic.model.kube.pod import Pod

NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status"
_OLD_NETWORK_STATUS = "k8s.v1.cni.cncf.io/networks-status"


@dataclass(frozen=True)
class Sighting:
    address: values.IP
    node: str
    interface: str
    pod: Pod
    """If it is not `live`, what a store file remembers of it, which may not even be a name."""
    live: bool = True
    network: str = ""
    """The name in the CNI config, if known."""
    container_id: str = ""
    pool: str = ""
    """If known."""
    definition: str = ""
    """As Multus reported it, if it has."""

    @property
    def user(self) -> str:
        who = f"pod {self.pod.key}" if self.pod.name else f"container {self.container_id[:12]}"
        return f"{who} ({self.interface} on node {self.node})"


class _NetworkStatus(Partial):
    name: str = ""
    interface: str = ""
    ips: tuple[str, ...] | None = None


_STATUSES = TypeAdapter(list[_NetworkStatus] | None)


def shown_by_pods(cluster: Cluster, findings: Findings) -> Iterator[Sighting]:
    for pod in cluster.pods.values():
        if pod.spec.node_name and not pod.spec.host_network and not pod.finished:
            try:
                yield from _shown_by(pod, cluster, findings)
            except ValueError as error:
                findings.faults.append(f"pod {pod.key}: annotation {NETWORK_STATUS}: {error}")


def _shown_by(pod: Pod, cluster: Cluster, findings: Findings) -> list[Sighting]:
    annotations, node = pod.metadata.annotations, pod.spec.node_name
    text = annotations.get(NETWORK_STATUS) or annotations.get(_OLD_NETWORK_STATUS) or "[]"
    place = f"pod {pod.key}: annotation {NETWORK_STATUS}"
    statuses = findings.parse_json(_STATUSES, text, place)
    found = []
    for index, status in enumerate(statuses or ()):
        interface = status.interface or (f"net{index}" if index else PRIMARY_INTERFACE)
        name = cluster.config_name(status.name, pod.namespace)
        for address in map(values.host_of, status.ips or ()):
            found.append(
                Sighting(address, node, interface, pod, network=name, definition=status.name)
            )
    listed = {sighting.address for sighting in found}
    for address in (values.parse_ip(each.ip) for each in pod.status.pod_ips):
        if address not in listed:
            found.append(Sighting(address, node, PRIMARY_INTERFACE, pod))
    return found
