"""Whether policies allow one connection, and which rule says so. The kernel decides the same."""

from collections.abc import Sequence
from typing import NamedTuple

from podnic.model.values import IP
from podnic.policy.membership import Owner
from podnic.policy.peers import Block, Group
from podnic.policy.rules import Direction, Policy, PortRange, Rule, isolation_of


class End(NamedTuple):
    ip: IP
    owner: Owner | None


class Connection(NamedTuple):
    source: End
    destination: End
    protocol: str
    port: int


class Verdict(NamedTuple):
    is_allowed: bool
    why: str


def judge(connection: Connection, direction: Direction, policies: Sequence[Policy]) -> Verdict:
    """At the source for egress, and at the destination for ingress."""
    ends = connection.source, connection.destination
    own, other = ends if direction == "egress" else ends[::-1]
    if own.owner is None:
        return Verdict(True, f"{own.ip} is no pod's address, so no policy selects it")
    network, pod, _ = own.owner
    rules = getattr(isolation_of(pod, network, policies), direction)
    if rules is None:
        return Verdict(True, f"no policy isolates pod {pod.key} for {direction}")
    for rule in rules:
        if _has_peer(rule, other) and _has_port(rule, connection):
            return Verdict(True, f"{rule.source} allows it")
    isolating = [
        f"{policy.key}{f' (which podnic cannot load: {policy.fault})' if policy.fault else ''}"
        for policy in policies
        if policy.selects(pod) and (network, direction) in policy.rules
    ]
    return Verdict(
        False, f"no rule allows it, and pod {pod.key} is isolated by {', '.join(isolating)}"
    )


def _has_peer(rule: Rule, end: End) -> bool:
    return rule.peers is None or any(_is(peer, end) for peer in rule.peers)


def _is(peer: Block | Group, end: End) -> bool:
    if isinstance(peer, Block):
        return peer.has(end.ip)
    owner = end.owner
    return (
        owner is not None
        and owner.network == peer.network
        and peer.selects(owner.pod, owner.namespace_labels)
    )


def _has_port(rule: Rule, connection: Connection) -> bool:
    owner = connection.destination.owner
    for port in (each for each in rule.ports or () if each.protocol == connection.protocol):
        if isinstance(port, PortRange):
            if port.first <= connection.port <= port.last:
                return True
        elif (
            owner
            and owner.network == rule.network
            and connection.port in port.numbers_in(owner.pod)
        ):
            return True
    return rule.ports is None
