"""Which of a pod's interfaces are podnic's to make, and what their configs say."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from podnic.ipam.selection.network_request import NetworkRequest
from podnic.ipam.selection.requester import Requester
from podnic.migrate.cluster import NetworkAttachmentDefinition
from podnic.model import annotations
from podnic.model.addressing.bounds import WHEREABOUTS
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.errors import PodnicError
from podnic.model.kube import multus
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.node.cni.call import Call
from podnic.node.cni.config import NV_IPAM
from podnic.node.cni.requested import requested_in
from podnic.store.protocol import Refused, Store


def expected(store: Store, pod: Pod, nearby: Sequence[NICClaim]) -> dict[str, Call | None]:
    """By name, each with its ADD if a NetworkAttachmentDefinition tells that."""
    networks = {name: each.network for name, each in multus.selections(pod).items()}
    if default := multus.default_network(pod):
        networks[PRIMARY_INTERFACE] = default
    found: dict[str, Call | None] = dict.fromkeys(_annotated(pod))
    for interface, network in networks.items():
        with suppress(Refused):
            if call := _call_for(store, network, interface):
                found[interface] = call
            else:
                found.pop(interface, None)
    if not default and _is_main_network(store, nearby, by_default=not found):
        found.setdefault(PRIMARY_INTERFACE, None)
    return found


def asking(requester: Requester, call: Call | None) -> tuple[Requester, NetworkRequest]:
    if call is None:
        return requester, requester.requested()
    requester = replace(requester, network=call.network)
    return requester, requested_in(requester, call)


def _annotated(pod: Pod) -> set[str]:
    return {
        key.removeprefix(request)[1:] or PRIMARY_INTERFACE
        for key in pod.metadata.annotations
        for request in annotations.PER_INTERFACE
        if key == request or key.startswith(f"{request}.")
    }


def _call_for(store: Store, network: str, interface: str) -> Call | None:
    """None if the definition is missing, or is another plugin's."""
    namespace, _, name = network.partition("/")
    with suppress(ValueError):
        definition = store.get(NetworkAttachmentDefinition, name, namespace)
        for plugin in multus.plugins_in(definition.config, name) if definition else ():
            types = multus.types(plugin)
            if "podnic" in types or any(_has_taken_over(store, each) for each in types):
                return Call("ADD", "", "", interface, "", plugin)
    return None


def _has_taken_over(store: Store, plugin: str) -> bool:
    if plugin not in (NV_IPAM, WHEREABOUTS):
        return False
    marks = (pool.metadata.annotations for pool in store.list(IPPool))
    return any(each.get(annotations.MIGRATED_FROM) == plugin for each in marks)


def _is_main_network(store: Store, nearby: Sequence[NICClaim], *, by_default: bool) -> bool:
    """Going by the pods that podnic serves, if there are any."""
    claims, is_whole = nearby, False
    with suppress(PodnicError):
        claims, is_whole = store.list(NICClaim), True
    holders = [claim.status.holder for claim in claims if claim.status.holder]
    if any(each.interface == PRIMARY_INTERFACE and not each.default_network for each in holders):
        return True
    return by_default and not (is_whole and holders)
