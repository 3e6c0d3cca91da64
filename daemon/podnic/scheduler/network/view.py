"""The objects that placement depends on, in memory and indexed."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from typing import Any, Protocol

from podnic.controller.hearing import Hearing
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.requester import DEFAULT_NETWORK, bare_namespace
from podnic.model import annotations
from podnic.model.base import GROUP
from podnic.model.kube import multus
from podnic.model.kube.core import Namespace, Node
from podnic.model.kube.pod import Pod
from podnic.model.kube.workloads import CronJob, Job, StatefulSet
from podnic.model.lifecycle import carrying
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from podnic.model.objects.vxnet import VxNet
from podnic.scheduler.network.address_book import AddressBook
from podnic.scheduler.network.topology import Topology, reach_of
from podnic.store.informer import Informer
from podnic.store.protocol import R, Store, Subscription

MADE_FOR = f"{GROUP}/made-for"
"""On a claim that was created for a pending pod: that pod, as name/UID."""


class InformerSource(Protocol):
    def __call__(self, kind: type[R], /) -> Informer[R]: ...


class View:
    """Safe to read from any thread. Whoever opened its informers closes them."""

    def __init__(self, informer: InformerSource) -> None:
        self.pods = informer(Pod)
        self.nodes = informer(Node)
        self.namespaces = informer(Namespace)
        self.claims = informer(NICClaim)
        self.allocations = informer(Allocation)
        self.nic_nodes = informer(NICNode)
        self.cloud_nics = informer(CloudNIC)
        self._pools = informer(IPPool)
        self._vxnets = informer(VxNet)
        self._reservations = informer(IPReservation)
        self._workloads: dict[type, Informer[Any]] = {k: informer(k) for k in (StatefulSet, Job)}
        self.informers: list[Informer[Any]] = [
            *self._workloads.values(),
            *(self.pods, self.nodes, self.namespaces, self.claims, self.allocations),
            *(self.nic_nodes, self.cloud_nics, self._pools, self._vxnets, self._reservations),
        ]

        self.pods_by = self.pods.index(_pod_terms)
        self.claims_by = self.claims.index(_claim_terms)
        self.allocations_by = self.allocations.index(_allocation_terms)
        self.nic_nodes_by = self.nic_nodes.index(_nic_node_terms)
        self.cloud_nics_by = self.cloud_nics.index(_cloud_nic_terms)
        self.hearing = Hearing(self.nic_nodes)
        self.addresses = AddressBook()
        self.allocations.listen(self.addresses.on_allocation)
        self.claims.listen(self.addresses.on_claim)
        self._links: Counter[tuple[str, str]] = Counter()
        self.links: list[tuple[str, str]] = []
        """The CNI networks and interfaces that claims were made for, the most used first."""
        self.claims.listen(self._count_links)

        self._lock = threading.Lock()
        self._topology: Topology | None = None
        self._outdated = True
        self._synced = False
        self._topology_listeners: list[Callable[[], None]] = []
        self._shapes_topology(self._pools, lambda pool: (pool.spec, pool.deleting))
        self._shapes_topology(self._vxnets, lambda vxnet: (vxnet.spec, vxnet.deleting))
        self._shapes_topology(self._reservations, lambda reservation: reservation.spec)
        self._shapes_topology(self.nodes, lambda n: (n.metadata.labels, n.metadata.annotations))
        self._shapes_topology(self.nic_nodes, lambda daemon: (daemon.spec, reach_of(daemon)))

    @classmethod
    def watching(cls, store: Store) -> "View":
        """With informers of its own, which fill in the background until `close`."""
        return cls(lambda kind: Informer(store, kind))

    def close(self) -> None:
        for informer in self.informers:
            informer.close()

    def wait_until_synced(self, seconds: float) -> bool:
        if not self._synced:
            end = time.monotonic() + seconds
            if all(each.synced.wait(max(0, end - time.monotonic())) for each in self.informers):
                self._synced = True
        return self._synced

    def on_change(self, callback: Callable[..., None]) -> Subscription:
        following = ExitStack()
        for informer in self.informers:
            following.callback(informer.follow(callback).close)
        return following

    def on_topology_change(self, callback: Callable[[], None]) -> Subscription:
        self._topology_listeners.append(callback)
        following = ExitStack()
        following.callback(self._topology_listeners.remove, callback)
        return following

    @property
    def topology(self) -> Topology:
        with self._lock:
            if self._outdated or self._topology is None:
                self._outdated = False  # First, so that a change during the build counts.
                reserved = self._reservations.items()
                catalog = Catalog(self._pools.items(), self._vxnets.items(), (), reserved)
                self._topology = Topology(catalog, self.nodes.items(), self.nic_nodes.items())
            return self._topology

    def namespace(self, name: str) -> Namespace:
        return self.namespaces.get(name) or bare_namespace(name)

    def workload(self, kind: type[R], name: str, namespace: str) -> R | None:
        """A StatefulSet or a Job."""
        return self._workloads[kind].get(name, namespace)

    def holder_of(self, claim: NICClaim) -> Pod | None:
        holder = claim.status.holder
        pod = self.pods.get(holder.pod, claim.namespace) if holder else None
        return pod if pod and holder and holder.pod_uid in ("", pod.uid) else None

    @property
    def is_primary_network(self) -> bool:
        """False once pods run, and none has its eth0 from podnic without asking Multus for it."""
        if self.claims_by.count(("primary", "")):
            return True
        return not (self.pods_by.count("running") or self.claims_by.count("primary"))

    def gives_eth0_to(self, pod: Pod) -> bool:
        """Going by the pods that ask for the same network, or by the name of the chart's."""
        if not (network := multus.default_network(pod)):
            return self.is_primary_network
        is_charts = network.endswith(f"/{DEFAULT_NETWORK}")
        return is_charts or bool(self.claims_by.count(("primary", network)))

    def _count_links(self, old: NICClaim | None, new: NICClaim | None) -> None:
        for claim, sign in ((new, +1), (old, -1)):
            if claim and (link := _link(claim)):
                self._links[link] += sign
        self.links = [link for link, count in self._links.most_common() if count]

    def _shapes_topology(self, informer: Informer[R], part: Callable[[R], object]) -> None:
        def notice(old: R | None, new: R | None) -> None:
            if old is None or new is None or part(old) != part(new):
                self._outdated = True
                for listener in list(self._topology_listeners):
                    listener()

        informer.listen(notice)


def _link(claim: NICClaim) -> tuple[str, str] | None:
    """The network and the interface that a claim serves, if it shows them."""
    if link := claim.metadata.annotations.get(annotations.LINK):
        network, _, interface = link.rpartition("/")
        return network, interface
    holder = claim.status.holder
    return (holder.network, holder.interface) if holder and holder.network else None


def _pod_terms(pod: Pod) -> Iterator[Hashable]:
    if pod.pending:
        yield "pending"
        yield "pending", pod.uid
        if annotations.PREEMPTION in pod.metadata.annotations:
            yield "preemptor"
    if pod.deleting:
        yield "deleting"
    if pod.node and not pod.finished:
        yield "on", pod.node
        if not (pod.spec.host_network or pod.deleting):
            yield "running" if pod.status.pod_ips else "starting"


def _claim_terms(claim: NICClaim) -> Iterator[Hashable]:
    if holder := claim.status.holder:
        yield "held on", holder.node, claim.status.vxnet
        yield "held by", holder.pod_uid
        if holder.interface == annotations.PRIMARY_INTERFACE:
            yield "primary"
            yield "primary", holder.default_network
    if claim.status.move:
        yield "moving"
    if (workload := claim.spec.workload) and workload.kind in (Job.KIND, CronJob.KIND):
        yield "of jobs in", claim.namespace
    on_demand = ON_DEMAND_LABEL in claim.metadata.labels
    is_new = not (claim.status.addresses or carrying.has_lost_status(claim))
    if on_demand and MADE_FOR in claim.metadata.annotations and is_new:
        yield "made ahead"


def _allocation_terms(allocation: Allocation) -> Iterator[Hashable]:
    if allocation.spec.claim:
        yield "of", allocation.spec.claim.uid
    if allocation.is_resting and allocation.spec.rest:
        yield "resting from", allocation.spec.rest.namespace
    if allocation.spec.next:
        yield "promised"


def _nic_node_terms(daemon: NICNode) -> Iterator[Hashable]:
    for reach in daemon.status.vxnets:
        if reach.free_nics is not None:
            yield "limited", reach.name
            yield "free", reach.name, max(reach.free_nics, 0)


def _cloud_nic_terms(nic: CloudNIC) -> Iterator[Hashable]:
    if nic.spare and nic.ip:
        yield "spare in", nic.status.pool
