"""Room on one node: resources and host ports."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from kubernetes.utils import parse_quantity

from podnic.scheduler.fit.obstacles import Shortage
from podnic.scheduler.objects import Node
from podnic.scheduler.pods import Pod, Port, Quantities

_ANY_ADDRESS = ("", "0.0.0.0")


@lru_cache(maxsize=4096)
def _thousandths(quantity: str | int | float) -> int:
    return int(math.ceil(parse_quantity(str(quantity)) * 1000))  # noqa: RUF046


def _amounts(quantities: Quantities) -> Counter[str]:
    return Counter({name: _thousandths(quantity) for name, quantity in quantities.items()})


def requests(pod: Pod) -> Counter[str]:
    """What the scheduler sets aside for a pod, in thousandths of each resource's unit."""
    running: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        asked = _amounts(container.resources.requests)
        starting |= running + asked
        if container.is_sidecar:
            running += asked
    for container in pod.spec.containers:
        running += _amounts(container.resources.requests)
    total = running | starting
    for name, quantity in pod.spec.resources.requests.items():
        total[name] = _thousandths(quantity)
    total["pods"] = _thousandths(1)
    return total + _amounts(pod.spec.overhead)


def _host_ports(pod: Pod) -> list[Port]:
    sidecars = (each for each in pod.spec.init_containers if each.is_sidecar)
    containers = (*pod.spec.containers, *sidecars)
    return [port for each in containers for port in each.ports if port.host_port]


def _clash(one: Port, other: Port) -> bool:
    return (one.host_port, one.protocol) == (other.host_port, other.protocol) and (
        one.host_ip == other.host_ip or one.host_ip in _ANY_ADDRESS or other.host_ip in _ANY_ADDRESS
    )


def shortages(pod: Pod, node: Node, residents: Sequence[Pod]) -> Iterator[Shortage]:
    used = {each.uid: requests(each) for each in residents}
    for name, amount in requests(pod).items():
        users = {uid: amounts[name] for uid, amounts in used.items() if amounts[name]}
        missing = amount + sum(users.values()) - _thousandths(node.status.allocatable.get(name, 0))
        if missing > 0:
            what = "room for one more pod" if name == "pods" else f"more {name}"
            yield Shortage(f"{what} on node {node.name}", missing, users)
    for port in _host_ports(pod):
        rivals = [
            each.uid for each in residents if any(_clash(port, used) for used in _host_ports(each))
        ]
        if rivals:
            yield Shortage.conflict(f"host port {port.host_port} on node {node.name}", rivals)
