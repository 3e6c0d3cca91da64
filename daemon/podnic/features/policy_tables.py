"""Network policy as nftables tables. These are pure functions; docs/policy.md shows the result.

The sandbox judges all that comes in, and what leaves by the NIC. The node judges what leaves by
the side link, because only there is a Service's backend known.
"""

import hashlib
import ipaddress
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from podnic.features.service_path import TURNED
from podnic.features.source_check import ARP
from podnic.model.values import IP, PROTOCOLS
from podnic.net import nft_expressions as nft
from podnic.net import nftables, side_links
from podnic.net.netlink.links import LOOPBACK
from podnic.net.nftables import ADDRESS, Chain, Set, Table, subchain
from podnic.policy.peers import Block, Group
from podnic.policy.rules import DIRECTIONS, Direction, Isolation, PortRange, Rule

Members = Mapping[tuple[str, int], frozenset[bytes]]
"""The keys of each group's set, by the group's name and the IP version."""

NOTE_SECONDS = 60
_IGMP, _ICMPV6 = 2, 58
_PLUMBING = (
    nft.is_protocol(_IGMP) + nft.accept(),
    *(
        nft.is_protocol(_ICMPV6) + nft.is_between(nft.ICMP_TYPE, *kinds) + nft.accept()
        for kinds in ((130, 136), (143, 143))  # Multicast listeners, routers and neighbours.
    ),
)
# Without a handshake, a new owner of an address could go on with the last one's flow. So a client's
# packets are judged one by one, except in TCP.
_ALLOWED_BEFORE = tuple(
    each + nft.accept() for each in (nft.is_reply(), nft.goes_on_with_tcp(), nft.is_related())
)
_PEER_END: dict[Direction, nft.End] = {"ingress": "source", "egress": "destination"}
_WITH_PORTS = Set(
    "with_ports", (nftables.PROTOCOL,), frozenset(bytes([each]) for each in PROTOCOLS.values())
)


@dataclass(frozen=True)
class Interface:
    index: int
    ips: tuple[IP, ...]
    has_side_link: bool
    via_node: bool = False
    """All that it sends goes through the node, and is judged there."""

    @property
    def on_node(self) -> str:
        """The name of its link's other end."""
        return (side_links.forwarded_name if self.via_node else side_links.node_name)(self.index)


class Denial(NamedTuple):
    source: IP
    destination: IP
    protocol: int
    port: int


class _Compiled(NamedTuple):
    entry: str
    """The chain that accepts what the rules allow, and returns for the rest."""
    chains: tuple[Chain, ...]
    blocks: tuple[Set, ...]
    groups: tuple[Group, ...]


def member_key(ip: IP, port: int | None) -> bytes:
    return ip.packed if port is None else ip.packed + port.to_bytes(2) + bytes(2)


def in_sandbox(index: int) -> Table:
    return Table(nftables.INET, f"podnic_policy_{index:08x}")


def on_links(index: int) -> Table:
    return in_sandbox(index)._replace(family=nftables.NETDEV)


ON_NODE = Table(nftables.INET, "podnic_policy")


def denial_table(interface: Interface, isolation: Isolation, node_ips: Sequence[IP]) -> Table:
    """What an interface starts with. It needs no peers, and nothing on the node."""
    inbound, outbound = _hooks(interface, isolation, node_ips)
    if isolation.egress is not None:
        to_node = interface.index if interface.via_node else side_links.pod_index(interface.index)
        outbound.append(nft.leaves_at(to_node) + nft.jump("egress"))
    denials = (subchain(direction, *_PLUMBING, nft.drop()) for direction in DIRECTIONS)
    return in_sandbox(interface.index)._replace(chains=(*_base_chains(inbound, outbound), *denials))


def sandbox_table(
    interface: Interface,
    isolation: Isolation,
    node_ips: Sequence[IP],
    members: Members,
    *,
    drops: bool,
) -> Table:
    chains, compiled = _base_chains(*_hooks(interface, isolation, node_ips)), []
    for direction in DIRECTIONS:
        if (rules := getattr(isolation, direction)) is not None:
            compiled.append(_compile(direction, rules))
            chains.append(subchain(direction, *_PLUMBING, *_judge(direction, compiled[-1])))
    return _assemble(in_sandbox(interface.index), chains, compiled, members, drops)


def link_table(index: int, names: Iterable[str]) -> Table:
    """A packet socket passes no IP hook. What it sends has no route, and is dropped here."""
    rules = (nft.has_route() + nft.accept(), nft.frame_has(12, ARP) + nft.accept(), nft.drop())
    chains = (
        Chain(role, "filter", nftables.EGRESS, 0, rules, name)
        for role, name in zip(("nic", "side"), names, strict=False)
        if name
    )
    return on_links(index)._replace(chains=tuple(chains))


def node_table(
    egress: Mapping[Interface, tuple[Rule, ...]], members: Members, *, drops: bool
) -> Table:
    compiled = {interface: _compile("egress", rules) for interface, rules in egress.items()}
    chains = [
        subchain(
            f"pod_{interface.index:08x}",
            *(nft.has_address("destination", ip) + nft.accept() for ip in interface.ips),
            *_judge("egress", each),
        )
        for interface, each in compiled.items()
    ]
    pods = [nft.arrives_by(each.on_node) + nft.go_to(f"pod_{each.index:08x}") for each in egress]
    prefixes = side_links.NODE_PREFIX, side_links.FORWARDED_PREFIX
    from_pod = tuple(nft.arrives_by(each) + nft.go_to("pods") for each in prefixes)
    # The sandbox will judge these as they leave by its NIC.
    turned = nft.packet_is_marked(TURNED) + nft.leaves_by(side_links.NODE_PREFIX) + nft.accept()
    chains += [
        Chain("input", "filter", nftables.INPUT, 5, (*_PLUMBING, *from_pod)),
        Chain("forward", "filter", nftables.FORWARD, 5, from_pod),
        subchain("pods", *_ALLOWED_BEFORE, turned, *pods),
    ]
    return _assemble(ON_NODE, chains, compiled.values(), members, drops)


def trial_of(table: Table) -> Table:
    """The same rules where no packet meets them, to see whether the kernel takes them."""
    chains = tuple(chain for chain in table.chains if not chain.type)
    return table._replace(name=f"{table.name}_trial", chains=chains)


def notes_of(direction: Direction, version: int) -> str:
    return f"denied_{direction}_{version}"


def parse_note(key: bytes) -> Denial:
    size = (len(key) - 8) // 2
    ends = ipaddress.ip_address(key[:size]), ipaddress.ip_address(key[size : 2 * size])
    return Denial(*ends, key[-8], int.from_bytes(key[-4:-2]))


def _hooks(
    interface: Interface, isolation: Isolation, node_ips: Sequence[IP]
) -> tuple[list[bytes], list[bytes]]:
    inbound, outbound = [], []
    nic, side = interface.index, side_links.pod_index(interface.index)
    if isolation.ingress is not None:
        # From the pod's own address comes what the node has turned back, to leave by the NIC.
        trusted = (*node_ips, *interface.ips) if interface.has_side_link else node_ips
        by = nft.arrives_at(side if interface.has_side_link else nic)
        inbound += [by + nft.has_address("source", ip) + nft.accept() for ip in trusted]
        links = (nic, side) if interface.has_side_link else (nic,)
        inbound += [nft.arrives_at(each) + nft.go_to("ingress") for each in links]
        # Linux takes a packet for this address from any other link of the pod as well.
        inbound += [nft.arrives_at(LOOPBACK) + nft.accept()]
        inbound += [
            nft.has_address("destination", ip) + nft.go_to("ingress") for ip in interface.ips
        ]
    if isolation.egress is not None and not interface.via_node:
        outbound.append(nft.leaves_at(nic) + nft.jump("egress"))
    return inbound, outbound


def _base_chains(inbound: list[bytes], outbound: list[bytes]) -> list[Chain]:
    """Both see the real ports: one comes before a mesh's REDIRECT, and the other after it."""
    return [
        Chain(name, "filter", hook, priority, (*_ALLOWED_BEFORE, *rules))
        for name, hook, priority, rules in (
            ("inbound", nftables.PREROUTING, -120, inbound),
            ("outbound", nftables.POSTROUTING, 0, outbound),
        )
        if rules
    ]


def _judge(direction: Direction, compiled: _Compiled) -> tuple[bytes, bytes]:
    return nft.jump(compiled.entry), nft.go_to(f"deny_{direction}")


def _assemble(
    empty: Table, chains: list[Chain], compiled: Iterable[_Compiled], members: Members, drops: bool
) -> Table:
    """Chains and sets are named after their contents, so equal ones are shared."""
    denials, notes = _denials(drops)
    named, sets = {chain.name: chain for chain in (*chains, *denials)}, {s.name: s for s in notes}
    for each in {each.entry: each for each in compiled}.values():
        named |= {chain.name: chain for chain in each.chains}
        sets |= {block.name: block for block in each.blocks}
        for group in each.groups:
            for version, address in ADDRESS.items():
                fields = (address, nftables.PORT) if group.port else (address,)
                keys = members.get((group.name, version), frozenset())
                sets[_set_of(group, version)] = Set(_set_of(group, version), fields, keys)
    return empty._replace(
        chains=tuple(named.values()), sets=tuple(sets.values()), counters=DIRECTIONS
    )


@cache
def _denials(drops: bool) -> tuple[list[Chain], list[Set]]:
    """Rules count and note what they deny: a socket for a log would keep the sandbox alive."""
    chains, sets = [], [_WITH_PORTS]
    for direction in DIRECTIONS:
        verdict, with_port, without = nft.drop() if drops else nft.accept(), [], []
        for version, address in ADDRESS.items():
            name, fields = notes_of(direction, version), (nftables.PROTOCOL, nftables.PORT)
            sets.append(Set(name, (address, address, *fields), note_seconds=NOTE_SECONDS))
            flow = nft.address(version, "source"), nft.address(version, "destination"), nft.PROTOCOL
            has_port = nft.is_version(version) + nft.is_in(_WITH_PORTS.name, nft.PROTOCOL)
            with_port.append(has_port + nft.note(name, *flow, nft.PORT) + verdict)
            without.append(nft.is_version(version) + nft.note(name, *flow, nft.NO_PORT))
        rules = nft.count(direction), *with_port, *without, verdict
        chains.append(subchain(f"deny_{direction}", *rules))
    return chains, sets


@lru_cache(maxsize=256)
def _compile(direction: Direction, rules: tuple[Rule, ...]) -> _Compiled:
    """Ports come first, so a packet meets only the peers of rules that have its port."""
    end = _PEER_END[direction]
    entry: list[bytes] = []
    by_ports: dict[tuple[PortRange, ...] | None, list[bytes]] = {}
    groups: list[Group] = []
    blocks: list[Block] = []
    for rule in rules:
        numbered = tuple(each for each in rule.ports or () if isinstance(each, PortRange))
        ports = None if rule.ports is None else numbered
        if ports != ():
            by_ports.setdefault(ports, []).extend(_peer_rules(rule, end))
            groups += (each for each in rule.peers or () if isinstance(each, Group))
        blocks += (each for each in rule.peers or () if isinstance(each, Block))
        for group, block in rule.by_name():
            groups.append(group)
            entry += _named_port_rules(group, block)
    chains = []
    for ports, peers in by_ports.items():
        chains.append(chain := _named("peers", peers))
        entry += [match + nft.jump(chain.name) for match in _port_matches(ports)]
    chains.append(_named(direction, entry))
    sets = (Set(_name_of(b), (ADDRESS[b.version],), intervals=b.spans) for b in blocks)
    return _Compiled(chains[-1].name, tuple(chains), tuple(sets), tuple(dict.fromkeys(groups)))


def _peer_rules(rule: Rule, end: nft.End) -> Iterator[bytes]:
    if rule.peers is None:
        yield nft.accept()
    for peer in rule.peers or ():
        if isinstance(peer, Block):
            yield _is_in(_name_of(peer), peer.version, end) + nft.accept()
        else:
            yield from (_is_in(_set_of(peer, each), each, end) + nft.accept() for each in ADDRESS)


def _named_port_rules(group: Group, block: Block | None) -> Iterator[bytes]:
    assert group.port
    for version in (block.version,) if block else ADDRESS:
        within = _is_in(_name_of(block), version, "destination") if block else b""
        has_it = _is_in(_set_of(group, version), version, "destination", nft.PORT)
        yield nft.is_protocol(PROTOCOLS[group.port.protocol]) + within + has_it + nft.accept()


def _port_matches(ports: tuple[PortRange, ...] | None) -> list[bytes]:
    if ports is None:
        return [b""]
    return [
        nft.is_protocol(PROTOCOLS[protocol]) + nft.is_between(nft.PORT, first, last)
        for protocol, first, last in ports
    ]


def _is_in(name: str, version: int, end: nft.End, *more: nft.Part) -> bytes:
    return nft.is_version(version) + nft.is_in(name, nft.address(version, end), *more)


def _named(prefix: str, rules: list[bytes]) -> Chain:
    distinct = tuple(dict.fromkeys(rules))
    return subchain(f"{prefix}_{_digest(b''.join(distinct))}", *distinct)


def _set_of(group: Group, version: int) -> str:
    return f"pods{version}_{group.name}"


def _name_of(block: Block) -> str:
    return f"block{block.version}_{_digest(repr(block.spans).encode())}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
