"""What Multus's annotations say of a pod's secondary interfaces."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.kube.pod import Pod

NETWORKS = "k8s.v1.cni.cncf.io/networks"
NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status"
POLICY_FOR = "k8s.v1.cni.cncf.io/policy-for"
DEFAULT_NETWORK = "v1.multus-cni.io/default-network"
OWN_NAMESPACE = "kube-system"
"""Where Multus looks for a default network, unless it is told otherwise."""
PRIMARY = ""
"""The network of eth0. Any other is the NAMESPACE/NAME of a NetworkAttachmentDefinition."""


class Selection(NamedTuple):
    network: str
    ips: tuple[str, ...] = ()
    ipam_claim: str = ""


def qualified(name: str, namespace: str) -> str:
    return name.strip() if "/" in name else f"{namespace}/{name.strip()}"


def network_of(pod: Pod, interface: str, config_name: str) -> str:
    """If the pod's annotation does not tell, a definition is taken to have its config's name."""
    if interface == PRIMARY_INTERFACE:
        return PRIMARY
    selection = selections(pod).get(interface)
    return selection.network if selection else qualified(config_name, pod.namespace)


def default_network(pod: Pod) -> str:
    """The definition that the pod wants its eth0 from. Empty for the cluster's main network."""
    asked = _parsed(pod.metadata.annotations.get(DEFAULT_NETWORK, ""), OWN_NAMESPACE)
    return next((selection.network for _, selection in asked), "")


def ipam_claim(pod: Pod, interface: str) -> str:
    """The IPAMClaim that the pod names for an interface, if any."""
    if interface == PRIMARY_INTERFACE:
        asked = _parsed(pod.metadata.annotations.get(DEFAULT_NETWORK, ""), OWN_NAMESPACE)
        return next((selection.ipam_claim for _, selection in asked), "")
    return selections(pod).get(interface, Selection("")).ipam_claim


def selections(pod: Pod) -> dict[str, Selection]:
    """By the name of the secondary interface."""
    asked = _parsed(pod.metadata.annotations.get(NETWORKS, ""), pod.namespace)
    return {name or f"net{number}": each for number, (name, each) in enumerate(asked, start=1)}


def plugins_in(config: str | bytes, name: str = "") -> list[dict[str, Any]]:
    """Each as it is called, with its network's name. Raises ValueError."""
    try:
        whole = json.loads(config)
        named = {"name": whole.get("name") or name}
        return [each | named for each in whole.get("plugins", [whole])]
    except (AttributeError, TypeError, RecursionError):
        raise ValueError("it is no CNI config") from None


def types(plugin: dict[str, Any]) -> list[str]:
    """Its own, and its IPAM's."""
    sections = (plugin, plugin.get("ipam"))
    return [str(each.get("type")) for each in sections if isinstance(each, dict)]


def secondary_addresses(pod: Pod) -> Iterator[tuple[str, str]]:
    """Each with its network, as Multus reported them."""
    for entry in _entries(pod.metadata.annotations.get(NETWORK_STATUS, "")):
        if not entry.get("default") and isinstance(ips := entry.get("ips"), list):
            network = qualified(str(entry.get("name")), pod.namespace)
            yield from ((network, str(ip)) for ip in ips)


def interfaces(pod: Pod) -> set[str]:
    """The secondary ones that the pod asks for, and all that Multus has reported."""
    reported = _entries(pod.metadata.annotations.get(NETWORK_STATUS, ""))
    return {
        *selections(pod),
        *(str(each["interface"]) for each in reported if each.get("interface")),
    }


def _parsed(text: str, namespace: str) -> Iterator[tuple[str, Selection]]:
    """Each with the interface that it names, if any."""
    if text.lstrip().startswith("["):
        for each in _entries(text):
            network, ips = (
                f"{each.get('namespace') or namespace}/{each.get('name')}",
                each.get("ips"),
            )
            asked = tuple(map(str, ips)) if isinstance(ips, list) else ()
            claim = str(each.get("ipam-claim-reference") or "")
            yield str(each.get("interface") or ""), Selection(network, asked, claim)
    else:
        for item in filter(str.strip, text.split(",")):
            name, _, interface = item.strip().partition("@")
            yield interface, Selection(qualified(name, namespace))


def _entries(text: str) -> list[dict[str, Any]]:
    with suppress(ValueError, TypeError, RecursionError):
        return [each for each in json.loads(text) if isinstance(each, dict)]
    return []
