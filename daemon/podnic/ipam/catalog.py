"""The pools and VxNets as last read, and who may use them."""

from collections.abc import Iterable
from functools import cached_property

from podnic.ipam.applicant import Applicant
from podnic.model.base import Problem
from podnic.model.cluster import Namespace
from podnic.model.errors import InvalidRequest, PodnicError, TryAgain
from podnic.model.pool import IPPool
from podnic.model.vxnet import VxNet
from podnic.store.protocol import Store

_ALLOCATION_FIELDS = ("spec.ranges", "spec.exclusions", "spec.retain")


class WrongNode(InvalidRequest):
    """The pod could have its address on another node."""


class Catalog:
    def __init__(self, pools: Iterable[IPPool], vxnets: Iterable[VxNet]) -> None:
        self.pools = {pool.name: pool for pool in sorted(pools, key=lambda pool: pool.name)}
        self.vxnets = {vxnet.name: vxnet for vxnet in vxnets}

    @classmethod
    def read(cls, store: Store) -> "Catalog":
        return cls(store.list(IPPool), store.list(VxNet))

    @cached_property
    def problems(self) -> dict[str, list[Problem]]:
        """By pool name."""
        return {name: pool.problems() for name, pool in self.pools.items()}

    @cached_property
    def _vxnet_problems(self) -> dict[str, list[Problem]]:
        return {name: vxnet.problems() for name, vxnet in self.vxnets.items()}

    def closed(self, pool: IPPool, applicant: Applicant) -> InvalidRequest | None:
        """Why the pool is not meant for this pod where it is (rule 4)."""
        if not admits(pool, applicant.namespace):
            return InvalidRequest(
                f"pool {pool.name} is closed to namespace {applicant.namespace.name}; "
                "use another pool, or add the namespace to the pool's spec.namespaces"
            )
        node = applicant.node
        vxnet = self.vxnets.get(pool.spec.vxnet)
        selectors = {
            f"pool {pool.name}": pool.spec.node_selector,
            f"VxNet {pool.spec.vxnet}": vxnet.spec.node_selector if vxnet else None,
        }
        for subject, selector in selectors.items():
            if node and selector and not selector.matches(node.name, node.metadata.labels):
                return WrongNode(
                    f"node {node.name} is outside the nodeSelector of {subject}; "
                    "run the pod on a node that matches"
                )
        return None

    def unusable(self, pool: IPPool, *, allocating: bool) -> PodnicError | None:
        """Why the pool serves nobody now. Fewer faults stop an address that it gave earlier."""
        for problem in self.problems[pool.name]:
            if allocating or not problem.field.startswith(_ALLOCATION_FIELDS):
                return InvalidRequest(f"pool {pool.name} is invalid: {problem}")
        vxnet = self.vxnets.get(pool.spec.vxnet)
        if vxnet is None:
            return InvalidRequest(
                f"pool {pool.name} is on VxNet {pool.spec.vxnet}, which does not exist; create it"
            )
        for problem in self._vxnet_problems[vxnet.name]:
            return InvalidRequest(f"VxNet {vxnet.name} is invalid: {problem}")
        if allocating and (pool.deleting or vxnet.deleting):
            return InvalidRequest(f"pool {pool.name} or its VxNet is being deleted; use another")
        if pool.spec.paused:
            return TryAgain(f"pool {pool.name} is paused; set its spec.paused to false")
        return None


def admits(pool: IPPool, namespace: Namespace) -> bool:
    listed, selector = pool.spec.namespaces, pool.spec.namespace_selector
    if not listed and selector is None:
        return True
    return namespace.name in listed or bool(
        selector and selector.matches(namespace.metadata.labels)
    )
