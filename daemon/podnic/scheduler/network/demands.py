"""What a pod will ask of a node's daemon, worked out with the daemon's own functions."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from podnic.ipam.selection.catalog import WrongNode
from podnic.ipam.selection.claim_request import Request, requests_of, with_claims_of_past_runs
from podnic.ipam.selection.plans import Plan, plan
from podnic.ipam.selection.pool_choice import NoPool
from podnic.ipam.selection.requester import DEFAULT_NETWORK, Requester
from podnic.model import annotations
from podnic.model.base import Key, Resource
from podnic.model.errors import PodnicError
from podnic.model.kube import kubevirt, multus
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.kube.workloads import Job, StatefulSet
from podnic.model.objects.claim import NICClaim
from podnic.scheduler.network.topology import NodeGroup, Topology
from podnic.scheduler.network.view import View

_PREFIXES = tuple(f"{key}." for key in annotations.PER_INTERFACE)
_OF_ETH0 = {
    *annotations.PER_INTERFACE,
    *(prefix + annotations.PRIMARY_INTERFACE for prefix in _PREFIXES),
    *(annotations.HOSTNIC_VXNET, annotations.HOSTNIC_IP),
}
_REMEMBERED = 4096
_READ_OWNERS: dict[str, type[Resource]] = {kind.KIND: kind for kind in (StatefulSet, Job)}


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
class _Memory:
    """What has been worked out for one topology."""

    topology: Topology
    inquiries: dict[Hashable, "_Inquiry"] = field(default_factory=dict)
    plans: dict[Hashable, Plan] = field(default_factory=dict)


class Demands:
    def __init__(self, view: View) -> None:
        self._view = view
        self._memory: _Memory | None = None

    def of(self, pod: Pod, group: NodeGroup, topology: Topology) -> list[Demand]:
        """Empty for a pod that podnic does not serve. Raises Rejected.

        Remembered, since a pod is asked about in every call until it has its addresses.
        """
        if pod.spec.host_network:
            return []
        memory = self._memory
        if not memory or memory.topology is not topology or len(memory.inquiries) >= _REMEMBERED:
            memory = self._memory = _Memory(topology)
        key = (pod.metadata.uid, group.sample.metadata.name)
        inquiry = memory.inquiries.get(key)
        if not (inquiry and inquiry.still_holds_for(pod)):
            inquiry = memory.inquiries[key] = _Inquiry(self._view, pod, group.sample, memory)
        if inquiry.rejection:
            raise Rejected(inquiry.rejection)
        return inquiry.demands

    def on(self, pod: Pod, node: str, topology: Topology) -> list[Demand]:
        """Empty if the node's daemon would refuse the pod."""
        if (group := topology.group_of.get(node)) is None:
            return []
        if pod.is_daemon:  # Its claims are named after the node.
            group = group.only(topology.nodes[node])
        try:
            return self.of(pod, group, topology)
        except Rejected:
            return []


class _Inquiry:
    """One pod's demands on one kind of node, and all that was read to find them."""

    def __init__(self, view: View, pod: Pod, node: Node, memory: _Memory) -> None:
        self._view = view
        self._node = node.name
        self._catalog, self._plans = memory.topology.catalog, memory.plans
        self._pod = pod
        self._inputs = self._read_inputs()
        self._claims_read: dict[Key, NICClaim | None] = {}
        self.demands: list[Demand] = []
        self.rejection = ""
        requester = Requester(pod, view.namespace(pod.namespace), node, read_workload=view.workload)
        try:
            found = [self._demand(replace(requester, interface=i)) for i in _interfaces(pod)]
            self.demands = [demand for demand in found if demand]
        except WrongNode as error:
            self.rejection = f"node(s) are outside the nodeSelector of {error.selector_of}"
        except PodnicError as error:
            self.rejection = f"node(s) cannot give the pod an address: {error}"

    def still_holds_for(self, pod: Pod) -> bool:
        for (namespace, name), claim in self._claims_read.items():
            if self._view.claims.get(name, namespace) is not claim:
                return False
        if pod is not self._pod and _identity(pod) != _identity(self._pod):
            return False
        self._pod = pod
        return self._inputs == self._read_inputs()

    def _read_inputs(self) -> tuple[object, ...]:
        view = self._view
        namespace = view.namespaces.get(self._pod.metadata.namespace)
        owner = self._pod.controller
        kind = _READ_OWNERS.get(owner.kind) if owner else None
        workload = owner and kind and view.workload(kind, owner.name, self._pod.namespace)
        return namespace, workload, view.gives_eth0_to(self._pod), view.links

    def _demand(self, requester: Requester) -> Demand:
        is_primary = requester.interface == annotations.PRIMARY_INTERFACE
        if not is_primary or self._view.gives_eth0_to(self._pod):
            return self._choices(requester)
        # Another plugin may make eth0. Then the pod starts, and hears that podnic ignored it.
        if _asks_for_eth0(self._pod) and not self._view.claims_by.count("primary"):
            with suppress(PodnicError):
                return self._choices(requester)
        return ()

    def _choices(self, requester: Requester) -> Demand:
        requested = requester.requested()
        requests = requests_of(requester, requested, self._catalog)
        if requests[0].template.retained and not requested.claim:
            of_jobs = self._view.claims_by["of jobs in", requester.namespace.name]
            requests = with_claims_of_past_runs(self._under_its_network(requests), of_jobs)
        choices, refusals = [], []
        for request in requests:
            claim = self._stored(request.template) or request.template
            try:
                choices.append(Choice(claim, self._plan(request, claim)))
            except NoPool:
                continue  # Not podnic's pod, or the CNI config names its pools.
            except PodnicError as refusal:
                refusals.append(refusal)
        if refusals and not choices:
            raise refusals[0]
        return tuple(choices)

    def _plan(self, request: Request, claim: NICClaim) -> Plan:
        """New claims with the same request get the same plan, as a workload's pods mostly do."""
        requested, requester = request.requested, request.requester
        if claim is not request.template or requested.ips or requested.claim or requested.mac:
            return plan(request, claim, self._catalog)
        space = requester.namespace.metadata
        where = (self._node, space.name, *space.labels.items())
        key = (where, requested.pools, requested.vxnet, requested.inherited)
        if key not in self._plans:
            self._plans[key] = plan(request, claim, self._catalog)
        return self._plans[key]

    def _under_its_network(self, requests: list[Request]) -> list[Request]:
        """A retained claim is named after the CNI config, which only the nodes can read."""
        requester = requests[0].requester
        attempts = []
        for network in (name for name, link in self._view.links if link == requester.interface):
            if network == DEFAULT_NETWORK:
                attempts.append(requests)
            else:
                renamed = replace(requester, network=network)
                attempts.append(requests_of(renamed, renamed.requested(), self._catalog))
        attempts.append(requests)
        return next((each for each in attempts if self._stored(each[0].template)), attempts[0])

    def _stored(self, template: NICClaim) -> NICClaim | None:
        key = template.key
        return self._claims_read.setdefault(key, self._view.claims.get(key.name, key.namespace))


def _identity(pod: Pod) -> tuple[object, ...]:
    """All of a pod that its claims depend on."""
    own = pod.metadata
    names = (own.namespace, own.name, own.generate_name)
    return names, own.annotations, own.labels, own.owner_references


def _asks_for_eth0(pod: Pod) -> bool:
    """Calico's annotation is not among these. It counts only where podnic serves the pod anyway."""
    return not _OF_ETH0.isdisjoint(pod.metadata.annotations)


def _interfaces(pod: Pod) -> list[str]:
    keys = (key for key in pod.metadata.annotations if key.startswith(_PREFIXES))
    named = sorted(key.partition("/")[2].partition(".")[2] for key in keys)
    if pod.runs_machine:
        known = multus.selections(pod)
        named = [x if (x := kubevirt.interface_of(each)) in known else each for each in named]
    return list(dict.fromkeys((annotations.PRIMARY_INTERFACE, *named)))


def claims_of(demands: list[Demand]) -> Iterator[NICClaim]:
    return (choice.claim for demand in demands for choice in demand)
