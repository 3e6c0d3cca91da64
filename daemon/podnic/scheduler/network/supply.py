"""The addresses and NICs that are left once the pods ahead in line have had theirs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from podnic.ipam.selection.plans import Option, Source
from podnic.model import values
from podnic.model.addressing.address_space import AddressSpace
from podnic.model.base import Key
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle import resting
from podnic.model.lifecycle.waiting import waits_on_itself
from podnic.model.objects.allocation import Allocation, allocation_name
from podnic.model.objects.claim import NICClaim
from podnic.scheduler.network.demands import Choice, Demand, Rejected
from podnic.scheduler.network.topology import Topology
from podnic.scheduler.network.view import View

_CLOCK_MARGIN = timedelta(seconds=5)


@dataclass(frozen=True)
class Grant:
    """How one demand would be met."""

    claim: NICClaim
    option: Option
    sources: Sequence[Source]
    """Where its new addresses come from."""
    lacking: Sequence[Sequence[Source]]
    """The families that have no address left."""

    @property
    def vxnet(self) -> str:
        return self.option.vxnet.metadata.name


class Supply:
    """A scratch pad for one decision."""

    def __init__(self, view: View, topology: Topology) -> None:
        self._view = view
        self._topology = topology
        self._claims: set[Key] = set()
        self._fixed: set[tuple[str, values.IP]] = set()
        self._from_pool: Counter[str] = Counter()
        self.expected_nics: dict[str, dict[str, int]] = {}
        """By VxNet and node. A node is listed as soon as a pod is starting there."""

    def grant(self, pod: Pod, demands: Sequence[Demand], reach: frozenset[str]) -> list[Grant]:
        """What the daemon would do, without setting anything aside. Raises Rejected."""
        if len(demands) == 1:
            return [self._grant(self._choose(pod, demands[0]), reach)]
        grants: list[Grant] = []
        before = self._from_pool
        try:
            for demand in demands:
                if grants:
                    self._from_pool = self._from_pool + _pools_of(grants[-1])
                grants.append(self._grant(self._choose(pod, demand), reach))
        finally:
            self._from_pool = before
        return grants

    def set_aside(self, grant: Grant, node: str) -> None:
        """For a pod that is ahead in line. `node` is empty if it is not known yet."""
        self._claims.add(grant.claim.key)
        for source in grant.sources:
            self._from_pool[source.pool.name] += 1
            if source.address:
                self._fixed.add((grant.vxnet, source.address))
        if node:
            self.expect(grant.vxnet, node, int(self.nic_location(grant.claim) != node))

    def set_aside_plain(self, demand: Demand, reach: frozenset[str], node: str) -> bool:
        """The usual case, which has nothing to choose: a new claim on one VxNet, for any address
        of one pool per family. False for another, which needs a grant.
        """
        claim, options = demand[0].claim, demand[0].plan.options
        vxnet, families = options[0].vxnet.metadata.name, options[0].families
        if len(demand) > 1 or len(options) > 1 or claim.metadata.uid or vxnet not in reach:
            return False
        if claim.spec.ips or max(map(len, families)) > 1 or (key := claim.key) in self._claims:
            return False
        self._claims.add(key)
        for [source] in families:
            self._from_pool[source.pool.metadata.name] += 1
        self.expect(vxnet, node, 1)
        return True

    def expect(self, vxnet: str, node: str, nics: int) -> None:
        expected = self.expected_nics.setdefault(vxnet, {})
        expected[node] = expected.get(node, 0) + nics

    def nic_location(self, claim: NICClaim) -> str:
        """The node where the claim has a NIC already, so that its pod needs no other there."""
        if claim.status.cloud_nic and (nic := self._view.cloud_nics.get(claim.status.cloud_nic)):
            return nic.spec.node or nic.status.node
        return claim.status.holder.node if claim.status.holder else ""

    def free_nics(self, vxnet: str, node: str) -> int | None:
        """None if there is no limit."""
        daemon = self._view.nic_nodes.get(node)
        reach = daemon.reach(vxnet) if daemon else None
        if reach is None or reach.free_nics is None:
            return None
        # A hold can be seen here before the daemon's next report.
        held = self._view.claims_by.count(("held on", node, vxnet))
        unreported = 0 if reach.used_nics is None else max(0, held - reach.used_nics)
        return reach.free_nics - unreported - self.expected_nics.get(vxnet, {}).get(node, 0)

    def short_of_nics(self, vxnet: str, wanted: int) -> set[str]:
        """The nodes with fewer than `wanted` free."""
        index = self._view.nic_nodes_by
        if not index.count(("limited", vxnet)):
            return set()
        short = {each.metadata.name for n in range(wanted) for each in index["free", vxnet, n]}
        for node in self.expected_nics.get(vxnet, ()):
            if (free := self.free_nics(vxnet, node)) is not None and free < wanted:
                short.add(node)
        return short

    def _choose(self, pod: Pod, demand: Demand) -> Choice:
        if len(demand) == 1:
            return demand[0]
        if pod.runs_machine and (own := next((each for each in demand if each.claim.uid), None)):
            return own  # A migration's target shares it with the holder.
        free = [each for each in demand if self._is_open(each.claim)]
        if not free:
            raise Rejected(
                "node(s) have no address to give: other pods hold all that the pod lists; "
                "list more, or roll with maxSurge: 0"
            )
        return min(free, key=lambda each: (not is_sent_for(each.claim, pod), not each.claim.uid))

    def rolls_onto_itself(self, pod: Pod, family: Iterable[Source]) -> bool:
        """Whether a pod that will only stop once this one is ready has a fixed address."""
        for source in (each for each in family if each.address):
            assert source.address
            lock = self._view.allocations.get(
                allocation_name(source.pool.spec.vxnet, source.address)
            )
            owner = lock.spec.claim if lock else None
            if owner and owner.namespace == pod.namespace:
                claim = self._view.claims.get(owner.name, owner.namespace)
                holding = self._view.holder_of(claim) if claim else None
                if holding and waits_on_itself(pod, holding):
                    return True
        return False

    def _is_open(self, claim: NICClaim) -> bool:
        holder = self._view.holder_of(claim)
        return claim.key not in self._claims and (not holder or holder.deleting or holder.finished)

    def _grant(self, choice: Choice, reach: frozenset[str]) -> Grant:
        claim, options = choice.claim, choice.plan.options
        grants = [self._try(claim, each) for each in options if each.vxnet.metadata.name in reach]
        if len(grants) == 1:
            return grants[0]
        if not grants:
            names = " or ".join(each.vxnet.name for each in options)
            raise Rejected(f"node(s) cannot reach VxNet {names}")
        return next((grant for grant in grants if not grant.lacking), grants[0])

    def _try(self, claim: NICClaim, option: Option) -> Grant:
        if claim.status.addresses or claim.key in self._claims:
            return Grant(claim, option, (), ())
        owned = self._view.allocations_by["of", claim.uid] if claim.uid else []
        sources, lacking = [], []
        for family in option.families:
            if owned and any(self.comes_from(each, family) for each in owned):
                continue
            for source in family:
                if self._has_address(source, claim):
                    sources.append(source)
                    break
            else:
                lacking.append(family)
        return Grant(claim, option, sources, lacking)

    def comes_from(self, allocation: Allocation, family: Iterable[Source]) -> bool:
        if allocation.is_mac or any(values.check("", values.parse_ip, allocation.spec.address)):
            return False
        address = values.parse_ip(allocation.spec.address)
        return any(
            address == each.address if each.address else address in self._space(each)
            for each in family
            if each.pool.spec.vxnet == allocation.spec.vxnet
        )

    def _space(self, source: Source) -> AddressSpace:
        return self._topology.spaces[source.pool.metadata.name]

    def _has_address(self, source: Source, claim: NICClaim) -> bool:
        pool, address, book = source.pool, source.address, self._view.addresses
        if address is None:
            missing = self._from_pool[pool.name] + 1 - book.free(pool, self._topology)
            return missing <= 0 or missing <= len(self._spare_addresses(source, claim))
        vxnet = pool.spec.vxnet
        if (vxnet, address) in self._fixed or int(address) in self._topology.node_addresses:
            return False
        return not book.is_taken(vxnet, address) or address in self._spare_addresses(source, claim)

    def _spare_addresses(self, source: Source, claim: NICClaim) -> list[values.IP]:
        """Taken, but open to this claim: on spare cloud NICs, or resting from its own workload."""
        spares = []
        for nic in self._view.cloud_nics_by["spare in", source.pool.name]:
            address = values.parse_ip(nic.ip)
            allocation = self._view.allocations.get(allocation_name(nic.spec.vxnet, address))
            heir = allocation.spec.next if allocation else None
            if heir is None or heir.uid == claim.uid:
                spares.append(address)
        workload = resting.workload_of(claim)
        for each in self._view.allocations_by["resting from", claim.namespace]:
            is_own = resting.may_return_to(each, claim.reference, workload)
            if is_own and self.comes_from(each, [source]):
                spares.append(values.parse_ip(each.spec.address))
        return spares


def is_sent_for(claim: NICClaim, pod: Pod) -> bool:
    """Whether the claim is being moved, and this pod could be the successor."""
    move = claim.status.move
    return (
        move is not None
        and pod.uid != move.pod_uid
        and pod.created_since(move.requested_at - _CLOCK_MARGIN)
    )


def no_address(family: Sequence[Source]) -> str:
    if fixed := list(dict.fromkeys(str(each.address) for each in family if each.address)):
        verb = "is" if len(fixed) == 1 else "are"
        more = " and the rest" if len(fixed) > 3 else ""
        return f"node(s) have no address to give: {', '.join(fixed[:3])}{more} {verb} taken"
    names = ", ".join(each.pool.name for each in family)
    return f"node(s) have no address to give: pool {names} is full"


def _pools_of(grant: Grant) -> Counter[str]:
    return Counter(source.pool.name for source in grant.sources)
