"""Routes and routing rules: reading them, and the requests that change them."""

import errno
import ipaddress
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from podnic.model.values import IP, Network
from podnic.net.netlink import framing
from podnic.net.netlink.addresses import FAMILY
from podnic.net.netlink.framing import Request, as_int, attribute, text, u32
from podnic.net.netns.namespace import Namespace

MAIN = 254
UNICAST, LOCAL, UNREACHABLE, THROW = 1, 2, 7, 9
EVERYWHERE: dict[int, Network] = {
    4: ipaddress.IPv4Network("0.0.0.0/0"),
    6: ipaddress.IPv6Network("::/0"),
}

_NEW, _DELETE, _GET = 24, 25, 26
_NEW_RULE, _DELETE_RULE, _GET_RULE = 32, 33, 34
_DESTINATION, _LINK, _GATEWAY, _METRIC, _SOURCE, _TABLE = 1, 4, 5, 6, 7, 15
_FROM, _ARRIVES_BY, _EXPIRES = 2, 3, 23
_RULE_LINK, _RULE_PRIORITY, _RULE_MARK, _RULE_MASK, _RULE_TO_TABLE = 3, 6, 10, 16, 1
_LOCAL_TABLE, _DEMOTED = 255, 10
_STATIC, _PROTOCOL_AT = 4, 5
_SCOPE_GLOBAL, _SCOPE_LINK, _ANY_SCOPE = 0, 253, 255
_ON_LINK = 0x4
_HEADER = struct.Struct("=BBBBBBBBI")  # Routes and rules have the same layout.


@dataclass(frozen=True, slots=True)
class KernelRoute:
    index: int
    destination: Network
    gateway: IP | None = None
    source: IP | None = None
    table: int = MAIN
    kind: int = UNICAST
    metric: int = field(default=0, compare=False)
    protocol: int = field(default=_STATIC, compare=False)
    """Says who made it."""

    def __str__(self) -> str:
        return f"{self.destination} via {self.gateway}" if self.gateway else str(self.destination)


@dataclass(frozen=True, slots=True)
class MarkRule:
    """Packets that have this bit in their mark are routed by this table."""

    version: int
    priority: int
    bit: int
    table: int
    link: str = ""
    """If set, only packets that arrive by this link."""


def to_host(ip: IP) -> Network:
    return ipaddress.ip_network((ip.packed, ip.max_prefixlen))


def through(namespace: Namespace, index: int) -> list[KernelRoute]:
    """The unicast routes over one link, in every table."""
    absent = (errno.ENODEV, errno.EOPNOTSUPP)
    found = []
    for version, family in FAMILY.items():
        body = _HEADER.pack(family, 0, 0, 0, 0, 0, 0, UNICAST, 0) + u32(_LINK, index)
        bodies = namespace.netlink.dump(Request("list routes", _GET, body, harmless=absent))
        found += [
            replace(_decode(version, each), index=index) for each in bodies if each[0] == family
        ]
    return found


def listed(sandbox: Namespace) -> list[KernelRoute]:
    """Every route of every table. Not for a node, which may have a million."""
    found = []
    for version, family in FAMILY.items():
        body = _HEADER.pack(family, 0, 0, 0, 0, 0, 0, 0, 0)
        request = Request("list routes", _GET, body, harmless=(errno.EOPNOTSUPP,))
        found += [_decode(version, b) for b in sandbox.netlink.dump(request) if b[0] == family]
    return found


def in_table(namespace: Namespace, table: int, unless_by: int | None = None) -> list[KernelRoute]:
    absent, found = (errno.ENOENT, errno.EOPNOTSUPP), []
    for version, family in FAMILY.items():
        body = _HEADER.pack(family, 0, 0, 0, 0, 0, 0, 0, 0) + u32(_TABLE, table)
        bodies = namespace.netlink.dump(Request("list routes", _GET, body, harmless=absent))
        found += [
            _decode(version, each)
            for each in bodies
            if each[0] == family and each[_PROTOCOL_AT] != unless_by
        ]
    return found


def made_by(namespace: Namespace, protocol: int) -> list[KernelRoute]:
    """In every table. The kernel does the choosing."""
    found = []
    for version, family in FAMILY.items():
        body = _HEADER.pack(family, 0, 0, 0, 0, protocol, 0, 0, 0)
        request = Request("list routes", _GET, body, harmless=(errno.EOPNOTSUPP,))
        found += [_decode(version, b) for b in namespace.netlink.dump(request) if b[0] == family]
    return [each for each in found if each.protocol == protocol]


def ranked(present: Iterable[KernelRoute], destination: Network) -> list[KernelRoute]:
    """The main table's routes to exactly this destination, the one in use first."""
    rivals = (each for each in present if each.table == MAIN and each.destination == destination)
    return sorted(rivals, key=lambda each: each.metric)


def link_towards(namespace: Namespace, ip: IP) -> int:
    """The index of the link that packets to `ip` leave by, or 0."""
    body = _look_up(namespace, ip)
    return as_int(framing.attributes(body, _HEADER.size).get(_LINK)) if body else 0


def link_for_packet(namespace: Namespace, source: IP, arrives_at: int, ip: IP) -> int:
    """The same for a packet that is forwarded, which routing rules may tell apart."""
    body = _look_up(namespace, ip, attribute(_FROM, source.packed) + u32(_ARRIVES_BY, arrives_at))
    return as_int(framing.attributes(body, _HEADER.size).get(_LINK)) if body else 0


def is_local(namespace: Namespace, ip: IP) -> bool:
    body = _look_up(namespace, ip)
    return body is not None and _HEADER.unpack_from(body)[7] == LOCAL


def add(route: KernelRoute, *, replace: bool = False) -> Request:
    """Without `replace`, another link's route to the same destination stays, and stays first."""
    flags = framing.CREATE | (framing.REPLACE if replace else framing.APPEND)
    return Request(f"add the route to {route}", _NEW, _encode(route), flags, (errno.EEXIST,))


def add_for(route: KernelRoute, seconds: int) -> Request:
    """Also renews. Only IPv6 routes can expire."""
    request = add(route, replace=True)
    return request._replace(body=request.body + u32(_EXPIRES, seconds))


def add_unless_tied(route: KernelRoute) -> Request:
    """Fails with EEXIST if any route has the same destination and metric."""
    return add(route)._replace(flags=framing.CREATE | framing.EXCLUSIVE, harmless=())


def delete(route: KernelRoute) -> Request:
    """Whoever added it."""
    to = route.destination
    header = _HEADER.pack(FAMILY[to.version], to.prefixlen, 0, 0, 0, 0, _ANY_SCOPE, route.kind, 0)
    body, gone = header + _encode(route)[_HEADER.size :], (errno.ESRCH, errno.ENODEV)
    return Request(f"remove the route to {route}", _DELETE, body, harmless=gone)


def has_rule(namespace: Namespace, rule: MarkRule) -> bool:
    """Each renewal of a lease asks this of a node that has a rule for every pod."""
    header = _HEADER.pack(FAMILY[rule.version], 0, 0, 0, 0, 0, 0, 0, 0)
    wanted = u32(_TABLE, rule.table), u32(_RULE_MARK, rule.bit)
    found = namespace.netlink.dump(Request("list routing rules", _GET_RULE, header))
    return any(all(part in body for part in wanted) for body in found)


def demote_local(versions: Iterable[int]) -> list[Request]:
    """Make room for rules that send a packet on, although it is for one of the host's addresses."""
    rules = [MarkRule(version, _DEMOTED, 0, _LOCAL_TABLE) for version in versions]
    return [*map(add_rule, rules), *(delete_rule(replace(rule, priority=0)) for rule in rules)]


def add_rule(rule: MarkRule) -> Request:
    flags = framing.CREATE | framing.EXCLUSIVE
    return Request("add a routing rule", _NEW_RULE, _encode_rule(rule), flags, (errno.EEXIST,))


def delete_rule(rule: MarkRule) -> Request:
    gone = (errno.ENOENT, errno.EAFNOSUPPORT)
    return Request("remove a routing rule", _DELETE_RULE, _encode_rule(rule), harmless=gone)


def _look_up(namespace: Namespace, ip: IP, origin: bytes = b"") -> bytes | None:
    length = ip.max_prefixlen
    body = _HEADER.pack(FAMILY[ip.version], length, length * bool(origin), 0, 0, 0, 0, 0, 0)
    body += attribute(_DESTINATION, ip.packed) + origin
    # The last two are what prohibit and blackhole routes answer.
    unrouted = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EXDEV, errno.EACCES, errno.EINVAL)
    return namespace.netlink.get(Request("look up a route", _GET, body, harmless=unrouted))


def _encode(route: KernelRoute) -> bytes:
    to = route.destination
    # A gateway is always a neighbour, also where no address of the link covers it.
    scope, flags = (_SCOPE_GLOBAL, _ON_LINK) if route.gateway else (_SCOPE_LINK, 0)
    kind = route.kind if route.kind in (THROW, UNREACHABLE) else UNICAST
    scope = _SCOPE_GLOBAL if kind == UNREACHABLE else scope
    body = _HEADER.pack(
        FAMILY[to.version], to.prefixlen, 0, 0, 0, route.protocol, scope, kind, flags
    )
    body += attribute(_DESTINATION, to.network_address.packed)
    body += u32(_LINK, route.index) + u32(_TABLE, route.table) + u32(_METRIC, route.metric)
    for role, ip in ((_GATEWAY, route.gateway), (_SOURCE, route.source)):
        if ip is not None:
            body += attribute(role, ip.packed)
    return body


def _decode(version: int, body: bytes) -> KernelRoute:
    _, prefix, *_, protocol, _, route_kind, _ = _HEADER.unpack_from(body)
    found = framing.attributes(body, _HEADER.size)
    start = found.get(_DESTINATION) or EVERYWHERE[version].network_address.packed
    gateway, source = (
        ipaddress.ip_address(found[kind]) if kind in found else None for kind in (_GATEWAY, _SOURCE)
    )
    destination = ipaddress.ip_network((start, prefix), strict=False)
    index, table, metric = (as_int(found.get(kind)) for kind in (_LINK, _TABLE, _METRIC))
    return KernelRoute(index, destination, gateway, source, table, route_kind, metric, protocol)


def _encode_rule(rule: MarkRule) -> bytes:
    body = _HEADER.pack(FAMILY[rule.version], 0, 0, 0, 0, 0, 0, _RULE_TO_TABLE, 0)
    body += u32(_RULE_PRIORITY, rule.priority) + u32(_TABLE, rule.table)
    body += text(_RULE_LINK, rule.link) if rule.link else b""
    return body + (u32(_RULE_MARK, rule.bit) + u32(_RULE_MASK, rule.bit) if rule.bit else b"")
