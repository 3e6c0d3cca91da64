"""The extender's answer: which nodes a pod's addresses and NICs can go to, and why not."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.scheduler.fit import affinity, room, spread
from podnic.scheduler.network import steering
from podnic.scheduler.network.demands import Demand, Demands, Rejected
from podnic.scheduler.network.supply import Grant, Supply, no_address
from podnic.scheduler.network.topology import NodeGroup, Topology
from podnic.scheduler.network.view import View
from podnic.scheduler.preemption.record import round_of

NO_DAEMON = "node(s) have no podnic daemon yet"
SILENT_DAEMON = "node(s) have a podnic daemon that has stopped reporting"
_ROLL = " by this workload's own pod; roll with maxSurge: 0, or strategy Recreate"
CONTESTED = "node(s) may be giving their last free NIC to another pod"


@dataclass(frozen=True)
class Offer:
    """A pod that was just given some nodes to choose from, and is not bound yet."""

    pod: Pod
    nodes: Sequence[str]
    grants: Sequence[Grant]


@dataclass
class Verdict:
    """Of a node that is in neither `rejections` nor `grants`, podnic asks nothing."""

    supply: Supply
    known: frozenset[str]
    rejections: list[tuple[frozenset[str], str]] = field(default_factory=list)
    """No eviction helps on these nodes. A node's first reason counts."""
    shortages: list[tuple[frozenset[str], str]] = field(default_factory=list)
    """These lack an address or a NIC."""
    grants: list[tuple[NodeGroup, list[Grant]]] = field(default_factory=list)

    @property
    def if_unknown(self) -> str:
        """The reason for a node that the view has never heard of."""
        return NO_DAEMON if self.grants or self.rejections else ""

    def reasons(self, nodes: Collection[str]) -> dict[str, str]:
        """For those of the nodes that are ruled out."""
        found: dict[str, str] = {}
        if not self.if_unknown:
            return found
        if not (self.rejections or self.shortages) and self.known.issuperset(nodes):
            return found
        left = set(nodes)
        for names, reason in (*self.rejections, *self.shortages):
            hit = left & names
            left -= hit
            found.update(dict.fromkeys(hit, reason))
        if not left <= self.known:
            found.update(dict.fromkeys(left - self.known, self.if_unknown))
        return found

    def grants_on(self, node: str) -> list[Grant]:
        return next((grants for group, grants in self.grants if node in group.names), [])

    def rule_out_all_but(self, pin: steering.Pin | None, among: frozenset[str]) -> None:
        if pin:
            self.rejections.append((among - {pin.node}, pin.reason))


class Judge:
    def __init__(self, view: View) -> None:
        self.view = view
        self.demands = Demands(view)

    def verdict(
        self, pod: Pod, at: datetime, offers: Sequence[Offer] = (), *, steered: bool = True
    ) -> Verdict:
        """Without `steered`, as if no claim were being moved."""
        topology = self.view.topology
        verdict = Verdict(Supply(self.view, topology), topology.names)
        pin = steering.colocation_pin(pod, self.view, self.demands)
        verdict.rule_out_all_but(pin, topology.names)
        if pod.spec.host_network:
            return verdict
        self._serve_those_ahead(pod, verdict, topology, at, offers)
        for group in _groups_for(pod, topology):
            try:
                if demands := self.demands.of(pod, group, topology):
                    for part in _by_usable_vxnets(group, demands, verdict.supply):
                        _judge_group(pod, demands, part, verdict, offers)
            except Rejected as rejected:
                verdict.rejections.append((group.names, str(rejected)))
        if verdict.grants and (silent := self.view.hearing.silent()):
            served = (group.names & silent for group, _ in verdict.grants)
            verdict.rejections += [(names, SILENT_DAEMON) for names in served if names]
        for group, grants in verdict.grants if steered else ():
            pin = steering.move_pin(pod, (grant.claim for grant in grants), at)
            verdict.rule_out_all_but(pin, group.names)
        return verdict

    def _serve_those_ahead(
        self, pod: Pod, verdict: Verdict, topology: Topology, at: datetime, offers: Sequence[Offer]
    ) -> None:
        supply = verdict.supply
        for starting in self.view.pods_by["starting"]:
            if starting.metadata.uid != pod.metadata.uid:
                self._set_aside(starting, starting.spec.node_name, supply, topology)
        for offer in offers:
            for grant in offer.grants:
                supply.set_aside(grant, node="")
        for preemptor, node in preemptors_above(pod, self.view, at):
            self._set_aside(preemptor, node.name, supply, topology)
            if kept := nodes_kept_from(pod, preemptor, node, self.view):
                named = preemptor.as_told_to(pod.namespace)
                reason = f"node(s) are kept for the more important pod {named}"
                verdict.rejections.append((frozenset(kept), reason))

    def _set_aside(self, pod: Pod, node: str, supply: Supply, topology: Topology) -> None:
        held = self.view.claims_by["held by", pod.metadata.uid]
        for claim in held:
            supply.expect(claim.status.vxnet, node, 0)
        demands = self.demands.on(pod, node, topology)
        if held:
            keys = {claim.key for claim in held}
            demands = [each for each in demands if not any(c.claim.key in keys for c in each)]
        if demands:
            reach = topology.group_of[node].reach or frozenset()
            if len(demands) == 1 and supply.set_aside_plain(demands[0], reach, node):
                return
            with suppress(Rejected):
                for grant in supply.grant(pod, demands, reach):
                    supply.set_aside(grant, node)


def _by_usable_vxnets(
    group: NodeGroup, demands: Sequence[Demand], supply: Supply
) -> list[NodeGroup]:
    """Of a plan's several VxNets, a daemon passes over those where it has no NIC to give."""
    if group.reach is None:
        raise Rejected(NO_DAEMON)
    parts = [group]
    for options in (each[0].plan.options for each in demands):
        names = [option.vxnet.name for option in options] if len(options) > 1 else []
        reached = [name for name in names if name in group.reach]
        for vxnet in reached[:-1]:
            full = supply.short_of_nics(vxnet, 1)
            parts = [piece for part in parts for piece in _split(part, vxnet, full, demands)]
    return parts


def _split(
    group: NodeGroup, vxnet: str, full: set[str], demands: Sequence[Demand]
) -> list[NodeGroup]:
    """Not if an interface has no other VxNet: then the full nodes lack a NIC, and not reach."""
    others = group.without(vxnet, full)
    reach = others.reach or frozenset()
    plans = (choice.plan for demand in demands for choice in demand)
    if not all(any(option.vxnet.name in reach for option in plan.options) for plan in plans):
        return [group]
    return [part for part in (replace(group, names=group.names - full), others) if part.names]


def _judge_group(
    pod: Pod, demands: Sequence[Demand], group: NodeGroup, verdict: Verdict, offers: Sequence[Offer]
) -> None:
    grants = verdict.supply.grant(pod, demands, group.reach or frozenset())
    verdict.grants.append((group, grants))
    for family in (each for grant in grants for each in grant.lacking):
        advice = _ROLL * verdict.supply.rolls_onto_itself(pod, family)
        verdict.shortages.append((group.names, no_address(family) + advice))
    for vxnet in dict.fromkeys(grant.vxnet for grant in grants):
        _check_nics([grant for grant in grants if grant.vxnet == vxnet], group, verdict, offers)


def _groups_for(pod: Pod, topology: Topology) -> list[NodeGroup]:
    """A DaemonSet's claims are named after the node, and only one node is in question."""
    target = pod.daemon_node
    if group := topology.group_of.get(target):
        return [group.only(topology.nodes[target])]
    return topology.groups


def nics_needed(grants: Iterable[Grant], node: str, supply: Supply) -> Counter[str]:
    """By VxNet."""
    return Counter(grant.vxnet for grant in grants if supply.nic_location(grant.claim) != node)


def _check_nics(
    grants: Sequence[Grant], group: NodeGroup, verdict: Verdict, offers: Sequence[Offer]
) -> None:
    """For grants on one VxNet."""
    supply, vxnet = verdict.supply, grants[0].vxnet
    rivals = [offer for offer in offers for grant in offer.grants if grant.vxnet == vxnet]
    homes = [supply.nic_location(grant.claim) for grant in grants]
    tight = group.names & supply.short_of_nics(vxnet, len(grants) + len(rivals))
    if not tight:
        return
    short = tight & supply.short_of_nics(vxnet, len(grants)) if rivals else tight
    short -= {
        home
        for home in short.intersection(homes)
        if len(homes) - homes.count(home) <= max(supply.free_nics(vxnet, home) or 0, 0)
    }
    verdict.shortages.append((short, f"node(s) have no free NIC on VxNet {vxnet}"))
    if rivals:
        others = tight.difference(short, homes)
        claims_on = Counter(node for offer in rivals for node in others.intersection(offer.nodes))
        contested = (
            node
            for node, count in claims_on.items()
            if (supply.free_nics(vxnet, node) or 0) < len(grants) + count
        )
        verdict.shortages.append((frozenset(contested), CONTESTED))


def preemptors_above(pod: Pod, view: View, at: datetime) -> Iterator[tuple[Pod, Node]]:
    """The more important pods that room was made for, each with its node."""
    for preemptor in view.pods_by["preemptor"]:
        made = round_of(preemptor)
        node = view.nodes.get(made.node) if made and made.keeps_room(at) else None
        if node and preemptor.spec.priority > pod.spec.priority:
            yield preemptor, node


def nodes_kept_from(pod: Pod, preemptor: Pod, target: Node, view: View) -> set[str]:
    """Where the pod would undo the preemption."""
    labels = {
        name: view.namespace(name).metadata.labels for name in (pod.namespace, preemptor.namespace)
    }
    keys = set(affinity.repelling_keys(preemptor, pod, labels))
    for constraint in spread.hard_constraints(preemptor):
        if spread.counts(constraint, preemptor, pod):
            keys.add(constraint.topology_key)
    domains = {each for each in target.metadata.labels.items() if each[0] in keys}
    nodes = view.nodes.items() if domains else ()
    kept = {node.name for node in nodes if not domains.isdisjoint(node.metadata.labels.items())}
    staying = [each for each in view.pods_by["on", target.name] if not each.deleting]
    if any(pod.uid in each.helpers for each in room.shortages(preemptor, target, [*staying, pod])):
        kept.add(target.name)
    return kept


OWN_NIC = 10
"""The most that an extender may give."""
SPARE_NIC = 3


def scores(verdict: Verdict, view: View) -> Counter[str]:
    best: Counter[str] = Counter()
    for group, grants in verdict.grants:
        for grant in grants:
            status = grant.claim.status
            for source in grant.sources:
                spares = view.cloud_nics_by["spare in", source.pool.name]
                warm = group.names.intersection(nic.status.node for nic in spares)
                best |= Counter(dict.fromkeys(warm, SPARE_NIC))
            # Elsewhere than in the cloud the last node's switch port, at least, stays right.
            last = status.history[-1].node if status.history and not status.cloud_nic else ""
            home = verdict.supply.nic_location(grant.claim) or last
            if home in group.names:
                best[home] = OWN_NIC
    return best
