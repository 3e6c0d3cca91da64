"""What Multus's annotations say of a pod's secondary interfaces."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.kube.pod import Pod

NETWORKS = "k8s.v1.cni.cncf.io/networks"
NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status"
POLICY_FOR = "k8s.v1.cni.cncf.io/policy-for"
PRIMARY = ""
"""The network of eth0. Any other is the NAMESPACE/NAME of a NetworkAttachmentDefinition."""


def qualified(name: str, namespace: str) -> str:
    return name.strip() if "/" in name else f"{namespace}/{name.strip()}"


def network_of(pod: Pod, interface: str, config_name: str) -> str:
    """If the pod's annotation does not tell, a definition is taken to have its config's name."""
    if interface == PRIMARY_INTERFACE:
        return PRIMARY
    for number, (name, asked) in enumerate(_selections(pod), start=1):
        if interface == (asked or f"net{number}"):
            return qualified(name, pod.namespace)
    return qualified(config_name, pod.namespace)


def secondary_addresses(pod: Pod) -> Iterator[tuple[str, str]]:
    """Each with its network, as Multus reported them."""
    for entry in _entries(pod.metadata.annotations.get(NETWORK_STATUS, "")):
        if not entry.get("default") and isinstance(ips := entry.get("ips"), list):
            network = qualified(str(entry.get("name")), pod.namespace)
            yield from ((network, str(ip)) for ip in ips)


def _selections(pod: Pod) -> Iterator[tuple[str, str]]:
    text = pod.metadata.annotations.get(NETWORKS, "")
    if text.lstrip().startswith("["):
        for each in _entries(text):
            name = f"{each.get('namespace') or pod.namespace}/{each.get('name')}"
            yield name, str(each.get("interface") or "")
    else:
        yield from (each.strip().partition("@")[::2] for each in text.split(",") if each.strip())


def _entries(text: str) -> list[dict[str, Any]]:
    with suppress(ValueError, TypeError, RecursionError):
        return [each for each in json.loads(text) if isinstance(each, dict)]
    return []
