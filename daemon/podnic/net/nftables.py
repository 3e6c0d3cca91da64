"""Whole nftables tables, replaced atomically over netlink.

libnftables is not used: it is unsafe in threads, exits the process when it cannot open a socket,
and has to parse the rules of other software, which may be newer than it is.
Attribute numbers are those of linux/netfilter/nf_tables.h.
"""

import errno
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from podnic.net import netlink
from podnic.net.namespace import Namespace
from podnic.net.netlink import KernelError, Request, as_text, attribute, nested, text

INET, NETDEV = 1, 5
PREROUTING, OUTPUT, POSTROUTING = 0, 3, 4
EGRESS = 1

_SUBSYSTEM = 10
_BEGIN, _END = 16, 17
_NEW_TABLE, _GET_TABLE, _DELETE_TABLE, _NEW_CHAIN, _NEW_RULE, _GET_RULE = 0, 1, 2, 3, 6, 7
_NEW_SET, _NEW_ELEMENT = 9, 12
_SET_HAS_TIMEOUTS, _MARK_TYPE = 0x10, 19


class Chain(NamedTuple):
    name: str
    type: str
    hook: int
    priority: int
    rules: tuple[bytes, ...]
    """Each is a concatenation of `nft_expressions`."""
    device: str = ""


class Timer(NamedTuple):
    """A set whose one element, zero, expires on the monotonic clock."""

    name: str
    milliseconds: int


class Table(NamedTuple):
    family: int
    name: str
    chains: tuple[Chain, ...] = ()
    timer: Timer | None = None


def number(kind: int, value: int, size: int = 4) -> bytes:
    return attribute(kind, (value % (1 << 8 * size)).to_bytes(size))


def data(kind: int, value: bytes) -> bytes:
    return nested(kind, attribute(1, value))


def install(namespace: Namespace, table: Table) -> None:
    """Create the table, or replace it with no moment in between."""
    clear = [_create(table), _delete(table)] if exists(namespace, table) else []
    _commit(namespace, [*clear, _create(table), *_contents(table)])


def create(namespace: Namespace, table: Table) -> bool:
    """For a table that is hardly ever there: False if it is, which takes a grace period."""
    try:
        _commit(namespace, _from_nothing(table))
    except KernelError as error:
        if error.errno != errno.EEXIST:
            raise
        return False
    return True


def remove(namespace: Namespace, table: Table) -> None:
    if exists(namespace, table):
        _commit(namespace, [_create(table), _delete(table)])


def exists(namespace: Namespace, table: Table) -> bool:
    absent = (errno.ENOENT, errno.EINVAL)  # EINVAL: this kernel has no nftables.
    request = _request(table, _GET_TABLE)._replace(harmless=absent)
    return namespace.netfilter.get(request) is not None


def is_intact(namespace: Namespace, table: Table) -> bool:
    """Whether every chain still has as many rules as it should."""
    bodies = namespace.netfilter.dump(_request(table, _GET_RULE))
    present = sorted(as_text(netlink.attributes(body, 4).get(2)) for body in bodies)
    return present == sorted(chain.name for chain in table.chains for _ in chain.rules)


@lru_cache(maxsize=4)
def _from_nothing(table: Table) -> tuple[Request, ...]:
    exclusive = _request(table, _NEW_TABLE, flags=netlink.CREATE | netlink.EXCLUSIVE)
    return exclusive, *_contents(table)


def _contents(table: Table) -> Iterator[Request]:
    if timer := table.timer:
        name, zero = text(2, timer.name), data(1, bytes(4))
        layout = number(3, _SET_HAS_TIMEOUTS) + number(4, _MARK_TYPE) + number(5, 4) + number(10, 1)
        yield _request(table, _NEW_SET, name + layout, netlink.CREATE)
        elements = nested(3, nested(1, zero, number(4, timer.milliseconds, size=8)))
        yield _request(table, _NEW_ELEMENT, name + elements, netlink.CREATE)
    for chain in table.chains:
        device = text(3, chain.device) if chain.device else b""
        hook = nested(4, number(1, chain.hook), number(2, chain.priority), device)
        body = text(3, chain.name) + hook + text(7, chain.type)
        yield _request(table, _NEW_CHAIN, body, netlink.CREATE)
        for rule in chain.rules:
            body = text(2, chain.name) + nested(4, rule)
            yield _request(table, _NEW_RULE, body, netlink.CREATE | netlink.APPEND)


def _create(table: Table) -> Request:
    """Also goes before a deletion, which would fail the batch if the table had just gone."""
    return _request(table, _NEW_TABLE, flags=netlink.CREATE)


def _delete(table: Table) -> Request:
    return _request(table, _DELETE_TABLE)


def _request(table: Table, operation: int, body: bytes = b"", flags: int = 0) -> Request:
    header = bytes([table.family, 0, 0, 0]) + text(1, table.name)
    action = f"use nftables table {table.name}"
    return Request(action, _SUBSYSTEM << 8 | operation, header + body, flags)


def _commit(namespace: Namespace, requests: Sequence[Request]) -> None:
    begin = Request(requests[0].action, _BEGIN, _SUBSYSTEM.to_bytes(4))
    namespace.netfilter.transact(begin, requests, begin._replace(type=_END))
