"""Reading a policy into rules. One that cannot be read isolates its pods, and allows nothing."""

import ipaddress
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import netaddr
from pydantic import ConfigDict, Field, StrictInt, ValidationError

from podnic.model.base import Key, Partial, Problem
from podnic.model.kube import multus
from podnic.model.kube.network_policy import MultiNetworkPolicy, NetworkPolicy
from podnic.model.kube.pod import Pod
from podnic.model.kube.selectors import LabelSelector
from podnic.policy.peers import EVERY, Block, Group, NamedPort

Direction = Literal["ingress", "egress"]
DIRECTIONS: tuple[Direction, ...] = ("ingress", "egress")
MOST_CIDRS = 20_000
MOST_TERMS = 2_000
"""Of one policy: its rules and ports."""
MOST_SELECTORS = 400
"""Each has two sets, and the kernel finds a set by going through them all. A named egress port
counts for each selector."""
_LAST_PORT = 65535


class PortRange(NamedTuple):
    protocol: str
    first: int
    last: int


class Rule(NamedTuple):
    """Allows what goes between any of the peers and any of the ports."""

    source: str
    """The policy and the field, for people."""
    peers: tuple[Block | Group, ...] | None
    """None for everybody."""
    ports: tuple[PortRange | NamedPort, ...] | None
    """None for every protocol and port."""
    network: str = multus.PRIMARY

    def by_name(self) -> Iterator[tuple[Group, Block | None]]:
        """For egress, where a port's name means what each destination says: groups that have it."""
        for port in (each for each in self.ports or () if isinstance(each, NamedPort)):
            for peer in (None,) if self.peers is None else self.peers:
                if isinstance(peer, Group):
                    yield Group(self.network, peer.namespaces, peer.pods, port), None
                else:
                    yield Group(self.network, EVERY, EVERY, port), peer


@dataclass(frozen=True, eq=False)
class Policy:
    key: Key
    selector: LabelSelector
    rules: dict[tuple[str, Direction], tuple[Rule, ...]]
    """Has each network and direction that it isolates."""
    fault: str = ""
    groups: frozenset[Group] = frozenset()

    def selects(self, pod: Pod) -> bool:
        return pod.namespace == self.key.namespace and self.selector.matches(pod.metadata.labels)


class Isolation(NamedTuple):
    """What one interface may do. A direction is None if no policy isolates it."""

    ingress: tuple[Rule, ...] | None = None
    egress: tuple[Rule, ...] | None = None

    @property
    def is_open(self) -> bool:
        return self.ingress is None and self.egress is None

    def groups(self) -> set[Group]:
        return {*_groups("ingress", self.ingress or ()), *_groups("egress", self.egress or ())}


def isolation_of(pod: Pod, network: str, policies: Iterable[Policy]) -> Isolation:
    """With the pod's own named ports resolved."""
    found: dict[Direction, list[Rule]] = {}
    for policy in (each for each in policies if each.selects(pod)):
        for direction in (each for each in DIRECTIONS if (network, each) in policy.rules):
            found.setdefault(direction, []).extend(policy.rules[network, direction])
    if "ingress" in found:
        found["ingress"] = [_resolved(rule, pod) for rule in found["ingress"]]
    return Isolation(**{direction: tuple(rules) for direction, rules in found.items()})


def _resolved(rule: Rule, pod: Pod) -> Rule:
    if rule.ports is None or all(isinstance(each, PortRange) for each in rule.ports):
        return rule
    ports: list[PortRange] = []
    for port in rule.ports:
        if isinstance(port, PortRange):
            ports.append(port)
        else:
            ports += (PortRange(port.protocol, number, number) for number in port.numbers_in(pod))
    return rule._replace(ports=tuple(ports))


def _groups(direction: Direction, rules: Iterable[Rule]) -> Iterator[Group]:
    for rule in rules:
        yield from (each for each in rule.peers or () if isinstance(each, Group))
        if direction == "egress":
            yield from (group for group, _ in rule.by_name())


class _Section(Partial):
    """A key that podnic does not know might narrow a rule, so the rule cannot go on without it."""

    model_config = ConfigDict(extra="forbid", validate_by_name=False)


class _IPBlock(_Section):
    cidr: str
    exceptions: tuple[str, ...] = Field(default=(), alias="except")


class _Peer(_Section):
    pod_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    ip_block: _IPBlock | None = None


class _Port(_Section):
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    port: StrictInt | str | None = None
    end_port: StrictInt | None = None


class _Ingress(_Section):
    peers: tuple[_Peer, ...] = Field(default=(), alias="from")
    ports: tuple[_Port, ...] = ()


class _Egress(_Section):
    peers: tuple[_Peer, ...] = Field(default=(), alias="to")
    ports: tuple[_Port, ...] = ()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


class _Spec(_Section):
    pod_selector: LabelSelector = EVERY
    policy_types: tuple[Literal["Ingress", "Egress"], ...] = ()
    ingress: tuple[_Ingress, ...] = ()
    egress: tuple[_Egress, ...] = ()


class _Unloadable(Exception):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(str(Problem(field, message)))


class _Version:
    """Stands for one version of a policy, so that each is read once."""

    def __init__(self, stored: NetworkPolicy) -> None:
        self.stored = stored
        self._identity = stored.uid, stored.metadata.resource_version or id(stored)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Version) and self._identity == other._identity


def read(stored: NetworkPolicy) -> Policy:
    return _read(_Version(stored))


@lru_cache(maxsize=1 << 14)
def _read(version: _Version) -> Policy:
    stored = version.stored
    raw = _without_nulls(stored.spec) if isinstance(stored.spec, dict) else {}
    places = [(each, way) for each in _networks(stored) for way in _directions(raw)]
    try:
        spec = _validated(raw)
        selector = _selector(spec.pod_selector, "spec.podSelector")
        _check_size(spec, len(_networks(stored)))
        rules = {place: tuple(_rules(stored, spec, *place)) for place in places}
    except _Unloadable as fault:
        return Policy(stored.key, _widest_selector(raw), dict.fromkeys(places, ()), str(fault))
    groups = (group for (_, way), each in rules.items() for group in _groups(way, each))
    return Policy(stored.key, selector, rules, groups=frozenset(groups))


def _networks(stored: NetworkPolicy) -> list[str]:
    if not isinstance(stored, MultiNetworkPolicy):
        return [multus.PRIMARY]
    named = stored.metadata.annotations.get(multus.POLICY_FOR, "").split(",")
    return sorted({multus.qualified(name, stored.namespace) for name in named if name.strip()})


def _directions(raw: dict[str, Any]) -> list[Direction]:
    if types := raw.get("policyTypes"):
        return [each for each in DIRECTIONS if each in str(types).lower()] or list(DIRECTIONS)
    return list(DIRECTIONS) if raw.get("egress") else ["ingress"]


def _validated(raw: dict[str, Any]) -> _Spec:
    try:
        return _Spec.model_validate(raw)
    except ValidationError as error:
        fault = error.errors()[0]
        path = "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in fault["loc"])
        is_unknown = fault["type"] == "extra_forbidden"
        message = "podnic does not know this field; remove it" if is_unknown else fault["msg"]
        raise _Unloadable(f"spec{path}", message) from None


def _widest_selector(raw: dict[str, Any]) -> LabelSelector:
    """The terms that can be read. Every pod that the policy may have meant matches them."""
    given = raw.get("podSelector")
    given = given if isinstance(given, dict) else {}
    terms = given.get("matchExpressions")
    parts = [{"matchLabels": given.get("matchLabels")}]
    parts += [{"matchExpressions": [each]} for each in terms] if isinstance(terms, list) else []
    widest = EVERY
    for part in parts:
        try:
            read = _selector(LabelSelector.model_validate(part), "")
        except (ValidationError, _Unloadable):
            continue
        widest = LabelSelector(
            match_labels=widest.match_labels | read.match_labels,
            match_expressions=widest.match_expressions + read.match_expressions,
        )
    return widest


def _selector(selector: LabelSelector, field: str) -> LabelSelector:
    for key in selector.model_extra or ():
        raise _Unloadable(f"{field}.{key}", "podnic does not know this field; remove it")
    for problem in selector.problems(field):
        raise _Unloadable(problem.field, problem.message)
    return selector


def _check_size(spec: _Spec, networks: int) -> None:
    rules: list[_Ingress | _Egress] = [*spec.ingress, *spec.egress]
    blocks = [peer.ip_block for rule in rules for peer in rule.peers if peer.ip_block]
    if (cidrs := sum(1 + len(block.exceptions) for block in blocks)) > MOST_CIDRS:
        raise _Unloadable("spec", f"{cidrs} CIDRs are more than {MOST_CIDRS}; split the policy")
    terms = groups = 0
    for rule in rules:
        named = sum(isinstance(port.port, str) for port in rule.ports)
        selectors = sum(peer.ip_block is None for peer in rule.peers)
        terms += networks * (1 + len(rule.ports))
        groups += networks * (selectors + named * max(selectors, 1) * isinstance(rule, _Egress))
    if terms > MOST_TERMS:
        raise _Unloadable("spec", f"{terms} rules and ports are more than {MOST_TERMS}; split it")
    if groups > MOST_SELECTORS:
        message = f"{groups} selectors are more than {MOST_SELECTORS}; join them with operator In"
        raise _Unloadable("spec", message)


def _rules(stored: NetworkPolicy, spec: _Spec, network: str, way: Direction) -> Iterator[Rule]:
    listed: tuple[_Ingress | _Egress, ...] = spec.ingress if way == "ingress" else spec.egress
    for number, rule in enumerate(listed):
        field = f"spec.{way}[{number}]"
        ends = f"{field}.{'from' if way == 'ingress' else 'to'}"
        ports = tuple(_port(each, f"{field}.ports[{n}]") for n, each in enumerate(rule.ports))
        peers = tuple(_peers(rule.peers, ends, network, stored.namespace)) if rule.peers else None
        yield Rule(f"{stored.KIND} {stored.key} {field}", peers, ports or None, network)


def _peers(
    listed: tuple[_Peer, ...], field: str, network: str, namespace: str
) -> Iterator[Block | Group]:
    """A rule's blocks become one for each family."""
    blocks: list[netaddr.IPNetwork] = []
    for number, peer in enumerate(listed):
        path, pods, scope = f"{field}[{number}]", peer.pod_selector, peer.namespace_selector
        if (peer.ip_block is None) == (pods is None and scope is None):
            raise _Unloadable(path, "give either an ipBlock, or selectors")
        if peer.ip_block:
            blocks += _cidrs(peer.ip_block, f"{path}.ipBlock")
        else:
            scoped = namespace if scope is None else _selector(scope, f"{path}.namespaceSelector")
            yield Group(network, scoped, _selector(pods or EVERY, f"{path}.podSelector"))
    runs = list(netaddr.IPSet(blocks).iter_ipranges())
    for version in sorted({run.version for run in runs}):
        yield Block(version, tuple((r.first, r.last) for r in runs if r.version == version))


def _cidrs(block: _IPBlock, field: str) -> Iterable[netaddr.IPNetwork]:
    whole = _cidr(block.cidr, f"{field}.cidr")
    holes = [_cidr(each, f"{field}.except[{n}]") for n, each in enumerate(block.exceptions)]
    return (netaddr.IPSet([whole]) - netaddr.IPSet(holes)).iter_cidrs() if holes else [whole]


def _cidr(text: str, field: str) -> netaddr.IPNetwork:
    try:  # Kubernetes lets a CIDR have host bits.
        return netaddr.IPNetwork(str(ipaddress.ip_network(text, strict=False)))
    except (ValueError, netaddr.AddrFormatError):
        message = f"{text[:60]!r} is not a CIDR; write it like 192.0.2.0/24, with no leading zeros"
        raise _Unloadable(field, message) from None


def _port(port: _Port, field: str) -> PortRange | NamedPort:
    first, last = port.port, port.end_port
    if isinstance(first, str) and first.isascii() and first.isdecimal() and len(first) < 9:
        first = int(first)  # Only MultiNetworkPolicy lets this through. No port has such a name.
    if not isinstance(first, int):
        if last is not None:
            raise _Unloadable(f"{field}.endPort", "it needs a number in port")
        return NamedPort(port.protocol, first) if first else PortRange(port.protocol, 0, _LAST_PORT)
    if not 1 <= first <= (first if last is None else last) <= _LAST_PORT:
        raise _Unloadable(field, f"use a port from 1 to {_LAST_PORT}, and no lower endPort")
    return PortRange(port.protocol, first, last or first)
