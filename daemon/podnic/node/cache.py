"""What a daemon knows of the cluster: the networks, and what concerns its own node."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from podnic.ipam.selection.catalog import Catalog, read_reservations
from podnic.ipam.selection.requester import bare_namespace, bare_node
from podnic.model.attachment import Attachment
from podnic.model.base import Key
from podnic.model.errors import PodnicError
from podnic.model.kube.core import Namespace, Node, ServiceCIDR
from podnic.model.kube.pod import Pod, is_gone
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.store.informer import Informer
from podnic.store.protocol import Refused, Selector, Store, Unreadable

_MIRROR_POD_ANNOTATION = "kubernetes.io/config.mirror"

AHEAD_SECONDS = 3.0
"""How long a namespace that was read ahead counts. A pod may wait hours for a volume before its
ADD, and its namespace lose a pool meanwhile (rule 4)."""


def runtime_uid(pod: Pod) -> str:
    """The UID that kubelet passes. A static pod's differs from that of its copy in the API."""
    return pod.metadata.annotations.get(_MIRROR_POD_ANNOTATION, pod.uid)


class Cache:
    """Answers from watches where reading is dear. With `fresh`, it asks the store."""

    def __init__(
        self,
        store: Store,
        node: str,
        service_cidrs: tuple[str, ...],
        host_cidrs: tuple[str, ...] = (),
    ) -> None:
        self.store = store
        self.host_cidrs = host_cidrs
        self.node_name = node
        self._service_cidrs = service_cidrs
        self._found_cidrs: tuple[str, ...] | None = None
        self._lock = threading.Lock()
        self._catalog: tuple[object, Catalog] = None, Catalog((), ())
        self.reach: tuple[Reach, ...] = ()
        """What this node last found of the VxNets. Two on one of its links are one wire."""
        self._namespaces_ahead: dict[str, tuple[Namespace, float]] = {}
        """By pod UID, with the time until which it counts."""
        self._pools = Informer(store, IPPool)
        self._vxnets = Informer(store, VxNet)
        self._reservations = Informer(store, IPReservation) if store.has_cluster else None
        self._own = Selector(fields={"status.holder.node": node})
        self.held = Informer(store, NICClaim, self._own)
        """The claims that the store has as held on this node."""
        self.pods: Informer[Pod] | None = None
        self._nodes: Informer[Node] | None = None
        if store.has_cluster:
            self.pods = Informer(store, Pod, Selector(fields={"spec.nodeName": node}))
            self.pods.listen(self._forget_namespace)
            self._nodes = Informer(store, Node, Selector(fields={"metadata.name": node}))

    def on_network_change(self, callback: Callable[[], None]) -> None:
        """Call back when a VxNet, a pool's spec, or this node's block or labels change."""
        self._vxnets.listen(lambda *_: callback())
        self._pools.listen(
            lambda old, new: None if old and new and self._is_alike(old, new) else callback()
        )
        if self._nodes:
            self._nodes.listen(
                lambda old, new: None if old and new and _same_marks(old, new) else callback()
            )

    def catalog(self, *, fresh: bool = False, to_refuse: bool = False) -> Catalog:
        """Reservations are read afresh only `to_refuse` a pod: they protect no running one."""
        watched = self._pools.synced.is_set() and self._vxnets.synced.is_set()
        if self.store.has_cluster and watched and not fresh:
            pools, vxnets = self._pools.items(), self._vxnets.items()
        else:
            pools, vxnets = self.store.list(IPPool), self.store.list(VxNet)
        reservations = self._read_reservations(fresh=to_refuse)
        items = (*pools, *vxnets, *(reservations or ()))
        versions = [(each.uid, each.metadata.resource_version) for each in items]
        reach = self.reach
        inputs = versions, reservations is None, [(each.name, each.link) for each in reach]
        with self._lock:
            if inputs != self._catalog[0]:
                self._catalog = inputs, Catalog(pools, vxnets, [reach], reservations)
            return self._catalog[1]

    def _read_reservations(self, *, fresh: bool) -> list[IPReservation] | None:
        if self._reservations and self._reservations.synced.is_set() and not fresh:
            return self._reservations.items()
        return read_reservations(self.store)

    def pool(self, name: str) -> IPPool | None:
        known = self._pools.get(name) if self.store.has_cluster else None
        return known or self.store.get(IPPool, name)

    def seen_held(self, key: Key) -> NICClaim | None:
        """A version to try a swap on, where a read would be a request."""
        return self.held.get(key.name, key.namespace) if self.store.has_cluster else None

    def read_held(
        self, expected: Iterable[Key] = (), *, wanted: Callable[[NICClaim], bool] = lambda _: True
    ) -> list[NICClaim]:
        """The claims held here that are `wanted`, each read afresh.

        A cluster's cache names them, since a fresh list may take longer than a request may. A hold
        that is neither there nor `expected` is only found later, when the watch shows it.
        """
        listed = self.store.list(NICClaim, self._own, stale_ok=True)
        if not self.store.has_cluster:
            return list(filter(wanted, listed))
        found, unwanted = [], {claim.key for claim in listed if not wanted(claim)}
        for key in sorted({*expected, *(claim.key for claim in listed)} - unwanted):
            with suppress(Unreadable):
                claim = self.store.get(NICClaim, key.name, key.namespace)
                if claim and claim.status.holder and claim.status.holder.node == self.node_name:
                    found.append(claim)
        return list(filter(wanted, found))

    def node(self, *, fresh: bool = False) -> Node:
        if self._nodes is None:
            return bare_node(self.node_name)
        known = None if fresh else self._nodes.get(self.node_name)
        return known or self.store.get(Node, self.node_name) or bare_node(self.node_name)

    def pod(self, key: Key, uid: str, *, fresh: bool = False) -> Pod | None:
        """The pod of this name. It has another UID, or is None, only on a fresh read's word."""
        known = self.pods.get(key.name, key.namespace) if self.pods and not fresh else None
        if known and runtime_uid(known) == uid and not known.finished:
            return known
        return self.store.get(Pod, key.name, key.namespace)

    def pod_is_gone(self, key: Key, uid: str) -> bool:
        """False wherever that cannot be known."""
        if not (self.store.has_cluster and key.name and uid):
            return False
        return is_gone(self.pod(key, uid), uid)

    def has_lost_pod(self, record: Attachment) -> bool:
        return self.pod_is_gone(Key(record.claim.namespace, record.pod), record.pod_uid)

    def vxnets_here(self) -> Iterator[VxNet]:
        """The valid VxNets whose nodeSelector admits this node."""
        node = self.node()
        for _, vxnet in sorted(self.catalog().vxnets.items()):
            selector = vxnet.spec.node_selector
            if not vxnet.problems() and (
                not selector or selector.matches(node.name, node.metadata.labels)
            ):
                yield vxnet

    def namespace(self, name: str, pod_uid: str = "") -> Namespace:
        if not self.store.has_cluster:
            return bare_namespace(name)
        ahead = self._namespaces_ahead.pop(pod_uid, None)
        if ahead and time.monotonic() < ahead[1]:
            return ahead[0]
        return self.store.get(Namespace, name) or bare_namespace(name)

    def read_namespace_ahead(self, pod: Pod) -> Namespace:
        """Spare the pod's first ADD this read. Any later one reads again."""
        until = time.monotonic() + AHEAD_SECONDS
        namespace = self.namespace(pod.namespace)
        self._namespaces_ahead[pod.uid] = namespace, until
        if not (self.pods and self.pods.get(pod.name, pod.namespace)):
            self._namespaces_ahead.pop(pod.uid, None)
        return namespace

    def service_cidrs(self, *, fresh: bool = False) -> tuple[str, ...]:
        if self._service_cidrs or not self.store.has_cluster:
            return self._service_cidrs
        if fresh or self._found_cidrs is None:
            try:
                found = self.store.list(ServiceCIDR, stale_ok=True)
            except Refused as error:
                raise Refused(
                    f"cannot find the service CIDRs: {error}", fix="pass --service-cidr"
                ) from None
            self._found_cidrs = tuple(dict.fromkeys(c for each in found for c in each.spec.cidrs))
        return self._found_cidrs

    def close(self) -> None:
        networks = self._pools, self._vxnets, self._reservations
        for informer in (*networks, self.held, self.pods, self._nodes):
            if informer:
                with suppress(PodnicError):
                    informer.close()

    def _is_alike(self, old: IPPool, new: IPPool) -> bool:
        node = self.node_name
        return (old.spec, old.block_of(node)) == (new.spec, new.block_of(node))

    def _forget_namespace(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._namespaces_ahead.pop(old.uid, None)


def _same_marks(old: Node, new: Node) -> bool:
    before, after = old.metadata, new.metadata
    return (before.labels, before.annotations) == (after.labels, after.annotations)
