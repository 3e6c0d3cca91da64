"""A lack of addresses or NICs, as constraints that evictions may clear."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from podnic.ipam.selection.plans import Source
from podnic.model.kube.pod import Pod
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.claim import NICClaim
from podnic.scheduler.fit.constraints import Shortage
from podnic.scheduler.network.judge import Verdict, nics_needed
from podnic.scheduler.network.supply import Grant
from podnic.scheduler.network.view import View


@dataclass(frozen=True)
class Loan:
    """An address that its pod gives back when it ends."""

    pod: Pod
    allocation: Allocation


class Scarcity:
    def __init__(self, verdict: Verdict, view: View) -> None:
        self._verdict = verdict
        self._view = view
        self._shared: dict[tuple[object, ...], Shortage] = {}
        self._by_group = {
            group: list(self._address_shortages(grants)) for group, grants in verdict.grants
        }

    def refusal(self, node: str) -> str:
        """Why no eviction will get the pod its addresses on the node, or nothing."""
        if node not in self._verdict.known:
            return self._verdict.if_unknown
        return next((reason for names, reason in self._verdict.rejections if node in names), "")

    def constraints(self, node: str) -> list[Shortage]:
        for group, grants in self._verdict.grants:
            if node in group.names:
                return [*self._by_group[group], *self._nic_shortages(grants, node)]
        return []

    def wants(self, node: str) -> Iterator[tuple[NICClaim, Sequence[Source]]]:
        """The claims that lack an address there, and have none coming."""
        return self._wants(self._verdict.grants_on(node))

    def loans(self, family: Sequence[Source]) -> Iterator[Loan]:
        """A retained or resting address outlives its pod, and a promised one is not ours."""
        family = [each for each in family if not each.pool.reuse_seconds]
        for claim in self._view.claims.items():
            pod = None if claim.retained else self._view.holder_of(claim)
            for address in claim.ips if pod else ():
                found = self._view.allocations.get(allocation_name(claim.status.vxnet, address))
                is_ours = found and self._verdict.supply.comes_from(found, family)
                if pod and found and is_ours and not (found.spec.next and pod.deleting):
                    yield Loan(pod, found)

    def _wants(self, grants: Sequence[Grant]) -> Iterator[tuple[NICClaim, Sequence[Source]]]:
        for grant in grants:
            for family in grant.lacking:
                if not self._is_coming(grant.claim, family):
                    yield grant.claim, family

    def _is_coming(self, claim: NICClaim, family: Sequence[Source]) -> bool:
        return any(
            each.spec.next == claim.reference
            and self._verdict.supply.comes_from(each, family)
            and not self._is_in_use(each)
            for each in self._view.allocations_by["promised"]
        )

    def _is_in_use(self, allocation: Allocation) -> bool:
        owner = allocation.spec.claim
        if allocation.spec.cloud_nic:
            nic = self._view.cloud_nics.get(allocation.spec.cloud_nic.name)
            owner = nic.spec.claim if nic else None
        claim = self._view.claims.get(owner.name, owner.namespace) if owner else None
        pod = self._view.holder_of(claim) if claim else None
        return pod is not None and not pod.deleting

    def _address_shortages(self, grants: Sequence[Grant]) -> Iterator[Shortage]:
        families = {_identity(family): family for _, family in self._wants(grants)}
        for identity, count in Counter(_identity(each) for _, each in self._wants(grants)).items():
            key = (identity, count)
            if key not in self._shared:
                family = families[identity]
                holders = Counter(loan.pod.uid for loan in self.loans(family))
                self._shared[key] = Shortage(_describe(family), count, holders)
            yield self._shared[key]

    def _nic_shortages(self, grants: Sequence[Grant], node: str) -> Iterator[Shortage]:
        supply = self._verdict.supply
        for vxnet, needed in nics_needed(grants, node, supply).items():
            free = supply.free_nics(vxnet, node)
            if free is not None and free < needed:
                held = self._view.claims_by["held on", node, vxnet]
                pods = (self._view.holder_of(claim) for claim in held if not claim.retained)
                holders = Counter(pod.uid for pod in pods if pod)
                yield Shortage(f"a NIC on VxNet {vxnet} of node {node}", needed - free, holders)


def _identity(family: Sequence[Source]) -> tuple[tuple[str, object], ...]:
    return tuple((each.pool.name, each.address) for each in family)


def _describe(family: Sequence[Source]) -> str:
    if len(family) == 1 and family[0].address:
        return f"the address {family[0].address}"
    return f"an address of pool {', '.join(dict.fromkeys(each.pool.name for each in family))}"
