"""Room on one node: resources and host ports."""

from collections.abc import Iterator, Mapping, Sequence

from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod, Port
from podnic.model.kube.quantities import UNIT
from podnic.scheduler.fit.constraints import Shortage

_ANY_ADDRESS = ("", "0.0.0.0")


class Crowding(Shortage):
    """A shortage on one node, which the stock scheduler explains and preempts for by itself."""


def requests(pod: Pod) -> dict[str, int]:
    """What the scheduler sets aside for a pod, in thousandths of each resource's unit."""
    spec = pod.spec
    running: dict[str, int] = {}
    starting: list[dict[str, int]] = []
    for container in spec.init_containers:
        starting.append(_sum(running, container.resources.requests))
        if container.is_sidecar:
            running = starting[-1]
    total = _sum(running, *(container.resources.requests for container in spec.containers))
    for name, amount in (item for peak in starting for item in peak.items()):
        total[name] = max(amount, total.get(name, 0))
    return _sum(total | spec.resources.requests, spec.overhead, {"pods": UNIT})


def _sum(*parts: Mapping[str, int]) -> dict[str, int]:
    total: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def _host_ports(pod: Pod) -> list[Port]:
    sidecars = (each for each in pod.spec.init_containers if each.is_sidecar)
    containers = (*pod.spec.containers, *sidecars)
    return [port for each in containers for port in each.ports if port.host_port]


def _clash(one: Port, other: Port) -> bool:
    return (one.host_port, one.protocol) == (other.host_port, other.protocol) and (
        one.host_ip == other.host_ip or one.host_ip in _ANY_ADDRESS or other.host_ip in _ANY_ADDRESS
    )


def shortages(pod: Pod, node: Node, residents: Sequence[Pod]) -> Iterator[Crowding]:
    used = {each.uid: requests(each) for each in residents}
    for name, amount in requests(pod).items():
        users = {uid: amounts[name] for uid, amounts in used.items() if amounts.get(name)}
        missing = amount + sum(users.values()) - node.status.allocatable.get(name, 0)
        if amount and missing > 0:
            what = "room for one more pod" if name == "pods" else f"more {name}"
            yield Crowding(f"{what} on node {node.name}", missing, users)
    for port in _host_ports(pod):
        rivals = [
            each.uid for each in residents if any(_clash(port, used) for used in _host_ports(each))
        ]
        if rivals:
            yield Crowding.conflict(f"host port {port.host_port} on node {node.name}", rivals)
