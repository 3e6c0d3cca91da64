"""What a pod will ask of a node's daemon, worked out with the daemon's own functions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from podnic.ipam.applicant import DEFAULT_NETWORK, Applicant
from podnic.ipam.catalog import Catalog, WrongNode
from podnic.ipam.plans import Plan, plan
from podnic.ipam.pool_choice import NoPool
from podnic.ipam.requests import Request, requests_of
from podnic.model import annotations
from podnic.model.claim import NICClaim
from podnic.model.errors import PodnicError
from podnic.scheduler.network.topology import NodeGroup, Topology
from podnic.scheduler.network.view import View
from podnic.scheduler.pods import Pod

_PER_INTERFACE = (annotations.POOL, annotations.CLAIM, annotations.IP, annotations.RETAIN)
_PREFIXES = tuple(f"{key}." for key in _PER_INTERFACE)
_REMEMBERED = 4096


class Rejected(Exception):
    """Its text follows a count of nodes, as in "3 node(s) cannot reach VxNet lan"."""


@dataclass(frozen=True)
class Choice:
    claim: NICClaim
    """As stored, or else as it would be created: then it has no UID."""
    plan: Plan


Demand = tuple[Choice, ...]
"""One interface's. Only a pod with a list of retained addresses has more than one choice."""


@dataclass(frozen=True)
class _Memo:
    inputs: tuple[object, ...]
    demands: list[Demand]


class Demands:
    def __init__(self, view: View) -> None:
        self._view = view
        self._memos: WeakKeyDictionary[Topology, dict[str, _Memo]] = WeakKeyDictionary()

    def of(self, pod: Pod, group: NodeGroup, topology: Topology) -> list[Demand]:
        """Empty for a pod that podnic does not serve. Raises Rejected."""
        if pod.spec.host_network:
            return []
        namespace = self._view.namespace(pod.namespace)
        try:
            found = [
                self._demand(Applicant(pod, namespace, group.sample, interface), topology.catalog)
                for interface in _interfaces(pod)
            ]
        except WrongNode as error:
            fact = str(error).partition(f"node {group.sample.name} is ")[2].partition(";")[0]
            raise Rejected(f"node(s) are {fact}") from None
        except PodnicError as error:
            raise Rejected(f"node(s) cannot give the pod an address: {error}") from None
        return [demand for demand in found if demand]

    def on(self, pod: Pod, node: str, topology: Topology) -> list[Demand]:
        """Remembered, since a starting pod is asked about in every call. Never raises."""
        memos = self._memos.setdefault(topology, {})
        inputs = (node, pod.metadata.annotations, self._view.namespaces.get(pod.namespace))
        memo = memos.get(pod.uid)
        if memo and memo.inputs == inputs and self._is_current(memo):
            return memo.demands
        demands = []
        if group := topology.group_of.get(node):
            try:
                demands = self.of(pod, group.only(topology.nodes[node]), topology)
            except Rejected:
                return []
        if len(memos) >= _REMEMBERED:
            memos.clear()
        memos[pod.uid] = _Memo(inputs, demands)
        return demands

    def _is_current(self, memo: _Memo) -> bool:
        for demand in memo.demands:
            for choice in demand:
                stored = self._stored(choice.claim)
                if stored is not (choice.claim if choice.claim.uid else None):
                    return False
        return True

    def _demand(self, applicant: Applicant, catalog: Catalog) -> Demand:
        is_primary = applicant.interface == annotations.PRIMARY_INTERFACE
        wishes = applicant.wishes()
        if is_primary and not wishes.sources and not self._view.is_primary_network:
            return ()
        requests = requests_of(applicant, wishes, catalog)
        if requests[0].template.retained and not wishes.claim:
            requests = self._under_its_network(requests, catalog)
        choices, refusals = [], []
        for request in requests:
            claim = self._stored(request.template) or request.template
            try:
                choices.append(Choice(claim, plan(request, claim, catalog)))
            except NoPool:
                continue  # Not podnic's pod, or the CNI config names its pools.
            except PodnicError as refusal:
                refusals.append(refusal)
        if refusals and not choices:
            raise refusals[0]
        return tuple(choices)

    def _under_its_network(self, requests: list[Request], catalog: Catalog) -> list[Request]:
        """A retained claim is named after the CNI config, which only the nodes can read."""
        applicant = requests[0].applicant
        attempts = []
        for network in self._view.networks(applicant.interface):
            if network == DEFAULT_NETWORK:
                attempts.append(requests)
            else:
                renamed = replace(applicant, network=network)
                attempts.append(requests_of(renamed, renamed.wishes(), catalog))
        attempts.append(requests)
        return next((each for each in attempts if self._stored(each[0].template)), attempts[0])

    def _stored(self, claim: NICClaim) -> NICClaim | None:
        return self._view.claims.get(claim.metadata.name, claim.metadata.namespace)


def _interfaces(pod: Pod) -> list[str]:
    keys = (key for key in pod.metadata.annotations if key.startswith(_PREFIXES))
    named = sorted(key.partition("/")[2].partition(".")[2] for key in keys)
    return list(dict.fromkeys((annotations.PRIMARY_INTERFACE, *named)))


def claims_of(demands: list[Demand]) -> Iterator[NICClaim]:
    return (choice.claim for demand in demands for choice in demand)
