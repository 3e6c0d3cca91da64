"""The other end of a rule: a block of addresses, or a group of pods."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from podnic.model.addressing.address_space import Span
from podnic.model.kube.pod import Pod
from podnic.model.kube.selectors import LabelSelector
from podnic.model.values import IP

EVERY = LabelSelector()


class NamedPort(NamedTuple):
    protocol: str
    name: str

    def numbers_in(self, pod: Pod) -> Iterator[int]:
        sidecars = (each for each in pod.spec.init_containers if each.is_sidecar)
        for container in (*pod.spec.containers, *sidecars):
            for port in container.ports:
                if (port.protocol, port.name) == self:
                    yield port.container_port


class Block(NamedTuple):
    version: int
    spans: tuple[Span, ...]
    """Its CIDR without the exceptions."""

    def has(self, ip: IP) -> bool:
        number = int(ip)
        return ip.version == self.version and any(a <= number <= b for a, b in self.spans)


@dataclass(frozen=True)
class Group:
    """Policies that select the same pods share one, whatever their namespaces."""

    network: str = field(compare=False)
    namespaces: str | LabelSelector = field(compare=False)
    pods: LabelSelector = field(compare=False)
    port: NamedPort | None = field(default=None, compare=False)
    """If set, only pods that have this port, each with its number."""
    name: str = field(init=False)
    """A digest, so no user's text gets into a label or a rule."""

    def __post_init__(self) -> None:
        digest = hashlib.sha256(self.in_words().encode()).hexdigest()
        object.__setattr__(self, "name", digest[:24])

    def in_words(self) -> str:
        scope = self.namespaces
        words = {
            "network": self.network,
            "namespaces": scope if isinstance(scope, str) else scope.to_wire(),
            "pods": self.pods.to_wire(),
            "port": self.port,
        }
        return json.dumps(words, sort_keys=True)

    def selects(self, pod: Pod, namespace_labels: Mapping[str, str]) -> bool:
        scope = self.namespaces
        is_in = (
            scope == pod.namespace if isinstance(scope, str) else scope.matches(namespace_labels)
        )
        return is_in and self.pods.matches(pod.metadata.labels)
