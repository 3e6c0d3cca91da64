"""Routing rules that go by a packet's source address."""

import errno
import ipaddress
import struct
from dataclasses import dataclass

from podnic.model.values import IP
from podnic.net.netlink import framing
from podnic.net.netlink.addresses import FAMILY
from podnic.net.netlink.framing import Message, Request, as_int, attribute, u32
from podnic.net.netns.namespace import Namespace

GROUPS = (8, 19)
"""Where the kernel tells of changes to IPv4's rules, and to IPv6's."""

_NEW, _DELETE, _GET = 32, 33, 34
_SOURCE, _PRIORITY, _SUPPRESS_GROUP, _SUPPRESS_LENGTH, _TABLE, _PROTOCOL = 2, 6, 13, 14, 15, 21
_UNDERSTOOD = {_SOURCE, _PRIORITY, _SUPPRESS_GROUP, _SUPPRESS_LENGTH, _TABLE, _PROTOCOL}
_TO_TABLE = 1
_HEADER = struct.Struct("=BBBBBBBBI")


@dataclass(frozen=True, slots=True)
class SourceRule:
    """Packets from this one address are routed by this table."""

    source: IP
    priority: int
    table: int
    skips_plain_links: bool = False
    """The table's answer counts only if its link has been put in a group."""


def listed(namespace: Namespace) -> list[SourceRule]:
    """Those that ask nothing else of a packet."""
    request = Request("list routing rules", _GET, _HEADER.pack(*[0] * 9))
    return [rule for body in namespace.netlink.dump(request) if (rule := _decode(body))]


def added_by(event: Message) -> SourceRule | None:
    return _decode(event.body) if event.type == _NEW else None


def add(rule: SourceRule) -> Request:
    flags = framing.CREATE | framing.EXCLUSIVE
    return Request("add a routing rule", _NEW, _encode(rule), flags, (errno.EEXIST,))


def delete(rule: SourceRule) -> Request:
    return Request("remove a routing rule", _DELETE, _encode(rule), harmless=(errno.ENOENT,))


def _encode(rule: SourceRule) -> bytes:
    ip = rule.source
    body = _HEADER.pack(FAMILY[ip.version], 0, ip.max_prefixlen, 0, 0, 0, 0, _TO_TABLE, 0)
    body += attribute(_SOURCE, ip.packed) + u32(_PRIORITY, rule.priority) + u32(_TABLE, rule.table)
    return body + (u32(_SUPPRESS_GROUP, 0) if rule.skips_plain_links else b"")


def _decode(body: bytes) -> SourceRule | None:
    _, _, length, *_, action, flags = _HEADER.unpack_from(body)
    found = framing.attributes(body, _HEADER.size)
    source = found.get(_SOURCE)
    if not source or length != 8 * len(source) or flags or action != _TO_TABLE:
        return None
    if not found.keys() <= _UNDERSTOOD:
        return None
    priority, table = as_int(found.get(_PRIORITY)), as_int(found.get(_TABLE))
    return SourceRule(ipaddress.ip_address(source), priority, table, _SUPPRESS_GROUP in found)
