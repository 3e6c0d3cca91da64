"""Ending holds on an operator's word, and only the holds that the operator was shown."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from podnic.cli import kinds, removal, stores
from podnic.cli.views import times
from podnic.controller import fencing
from podnic.model.base import Key
from podnic.model.kube.core import Node
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.store.protocol import Conflict, Selector, Store

if TYPE_CHECKING:
    from podnic.store.kubernetes.store import KubernetesStore


def held_claim(store: Store, name: str, namespace: str) -> list[NICClaim]:
    key = stores.claim_key(name, namespace)
    claim = store.get(NICClaim, key.name, key.namespace)
    if claim is None:
        raise stores.not_found(store, NICClaim, key)
    return [claim] if claim.status.holder else []


def held_on(store: Store, node: str) -> list[NICClaim]:
    held = store.list(NICClaim, Selector(fields={"status.holder.node": node}))
    if not (held or _is_known(store, node)):
        raise stores.not_found(store, NICNode, Key("", node))
    return held


def preview(store: Store, claims: Sequence[NICClaim]) -> Iterator[str]:
    nodes = set()
    if store.has_cluster:
        yield f"in the cluster at {cast('KubernetesStore', store).transport.cluster}:"
    for claim in claims:
        if holder := claim.status.holder:
            nodes.add(holder.node)
            stays = claim.retained and not claim.deleting
            fate = "stays for its next pod" if stays else "is deleted, and its addresses are freed"
            if standby := claim.status.standby:
                fate = f"goes to its standby on node {standby.holder.node}, if the guest is there"
            yield (
                f"{kinds.label(claim)} ({', '.join(claim.status.addresses)}) is held by pod "
                f"{holder.pod or holder.container_id[:12]} on node {holder.node}; "
                f"once released, it {fate}"
            )
    for name in sorted(nodes):
        node = store.get(NICNode, name)
        if node and node.status.heartbeat:
            yield f"node {name} last reported at {times.moment(node.status.heartbeat)}"


def end_holds(store: Store, claims: Sequence[NICClaim], report: Callable[[str], None]) -> None:
    """Raises Conflict, after releasing the others, if a claim is no longer as it was shown."""
    changed = []
    for claim in claims:
        try:
            fencing.end_hold(store, claim, "Forced")
        except Conflict:
            changed.append(str(claim.key))
            continue
        report(f"{kinds.label(claim)} released")
        removal.finish(store, claim)
    removal.finish_networks(store)
    if changed:
        raise Conflict(
            f"claim {', '.join(changed)} changed after it was shown, and was not released",
            fix="run the command again",
        )


def _is_known(store: Store, node: str) -> bool:
    """Tells a mistyped name from a second run of the same command."""
    if store.get(NICNode, node) or (store.has_cluster and store.get(Node, node)):
        return True
    return any(past.node == node for claim in store.list(NICClaim) for past in claim.status.history)
