"""Whole nftables tables, replaced atomically over netlink.

libnftables is not used: it is unsafe in threads, exits the process when it cannot open a socket,
and has to parse the rules of other software, which may be newer than it is.
Attribute numbers are those of linux/netfilter/nf_tables.h.
"""

import errno
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from podnic.net.netlink import framing
from podnic.net.netlink.framing import KernelError, Request, as_text, attribute, nested, text
from podnic.net.netns.namespace import Namespace

INET, NETDEV = 1, 5
PREROUTING, OUTPUT, POSTROUTING = 0, 3, 4
EGRESS = 1

_SUBSYSTEM = 10
_BEGIN, _END = 16, 17
_NEW_TABLE, _GET_TABLE, _DELETE_TABLE, _NEW_CHAIN, _NEW_RULE, _GET_RULE = 0, 1, 2, 3, 6, 7
_GET_CHAIN, _NEW_SET, _NEW_ELEMENT = 4, 9, 12
LIST_ELEMENT, _DATA_VALUE = 1, 1
_TABLE_NAME, _TABLE_FLAGS, _TABLE_USE = 1, 2, 3
_CHAIN_NAME, _CHAIN_HOOK, _CHAIN_POLICY, _CHAIN_TYPE = 3, 4, 5, 7
_HOOK_NUMBER, _HOOK_PRIORITY, _HOOK_DEVICE = 1, 2, 3
_RULE_CHAIN, _RULE_EXPRESSIONS = 2, 4
_SET_NAME, _SET_FLAGS, _SET_KEY_TYPE, _SET_KEY_LENGTH, _SET_ID = 2, 3, 4, 5, 10
_ELEMENTS_SET, _ELEMENTS, _ELEMENT_KEY, _ELEMENT_TIMEOUT = 2, 3, 1, 4
U32, U64 = 4, 8
_ACCEPT, _NO_FLAGS, _ONLY_SET, _NESTED, _HEADER_SIZE = 1, 0, 1, 0x8000, 4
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


def number(kind: int, value: int, size: int = U32) -> bytes:
    return attribute(kind, (value % (1 << 8 * size)).to_bytes(size))


def data(kind: int, value: bytes) -> bytes:
    return nested(kind, attribute(_DATA_VALUE, value))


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
    """Whether the table is awake, and has just these chains, hooks, policies and rules."""
    answers = []
    for request in _descriptions(table):
        body = namespace.netfilter.get(request)
        if body is None:
            return False
        answers.append(body[_HEADER_SIZE:])
    rules = namespace.netfilter.dump(_request(table, _GET_RULE))
    return _matches(table, tuple(answers), tuple(body[_HEADER_SIZE:] for body in rules))


@lru_cache(maxsize=4)
def _descriptions(table: Table) -> tuple[Request, ...]:
    """The requests that read the table, and then each of its chains."""
    chains = (_request(table, _GET_CHAIN, text(_CHAIN_NAME, chain.name)) for chain in table.chains)
    absent = (errno.ENOENT, errno.EINVAL)
    return tuple(each._replace(harmless=absent) for each in (_request(table, _GET_TABLE), *chains))


@lru_cache(maxsize=16)  # Every ADD asks about the node's table, which hardly ever changes.
def _matches(table: Table, descriptions: tuple[bytes, ...], rules: tuple[bytes, ...]) -> bool:
    members = len(table.chains) + bool(table.timer)
    wanted = [number(_TABLE_FLAGS, _NO_FLAGS) + number(_TABLE_USE, members)]
    wanted += [_describe(chain) + number(_CHAIN_POLICY, _ACCEPT) for chain in table.chains]
    found = [framing.attributes(rule) for rule in rules]
    for chain in table.chains:
        own = [each for each in found if as_text(each[_RULE_CHAIN]) == chain.name]
        listed = [each.get(_RULE_EXPRESSIONS, b"") for each in own]
        if len(listed) != len(chain.rules) or not all(map(_is_same_rule, chain.rules, listed)):
            return False
    return all(map(_is_within, wanted, descriptions))


def _is_same_rule(wanted: bytes, found: bytes) -> bool:
    ours, theirs = ([value for _, value in _split(each)] for each in (wanted, found))
    return len(ours) == len(theirs) and all(map(_is_within, ours, theirs))


def _is_within(wanted: bytes, found: bytes) -> bool:
    """The kernel reports what it was given, but in its own order and with its defaults."""
    present = framing.attributes(found)
    return all(
        _is_within(value, present.get(kind ^ _NESTED, b""))
        if kind & _NESTED
        else value == present.get(kind)
        for kind, value in _split(wanted)
    )


def _split(attributes: bytes) -> Iterator[tuple[int, bytes]]:
    """Unlike `framing.attributes`, this keeps repeated kinds and the flag for nesting."""
    while attributes:
        length, kind = struct.unpack_from("=HH", attributes)
        yield kind, attributes[4:length]
        attributes = attributes[(length + 3) & ~3 or 4 :]


def _describe(chain: Chain) -> bytes:
    device = text(_HOOK_DEVICE, chain.device) if chain.device else b""
    hook = number(_HOOK_NUMBER, chain.hook) + number(_HOOK_PRIORITY, chain.priority) + device
    return text(_CHAIN_NAME, chain.name) + nested(_CHAIN_HOOK, hook) + text(_CHAIN_TYPE, chain.type)


@lru_cache(maxsize=4)
def _from_nothing(table: Table) -> tuple[Request, ...]:
    exclusive = _request(table, _NEW_TABLE, flags=framing.CREATE | framing.EXCLUSIVE)
    return exclusive, *_contents(table)


def _contents(table: Table) -> Iterator[Request]:
    if timer := table.timer:
        body = text(_SET_NAME, timer.name) + number(_SET_FLAGS, _SET_HAS_TIMEOUTS)
        body += number(_SET_KEY_TYPE, _MARK_TYPE) + number(_SET_KEY_LENGTH, U32)
        yield _request(table, _NEW_SET, body + number(_SET_ID, _ONLY_SET), framing.CREATE)
        zero = data(_ELEMENT_KEY, bytes(U32)) + number(_ELEMENT_TIMEOUT, timer.milliseconds, U64)
        body = text(_ELEMENTS_SET, timer.name) + nested(_ELEMENTS, nested(LIST_ELEMENT, zero))
        yield _request(table, _NEW_ELEMENT, body, framing.CREATE)
    for chain in table.chains:
        yield _request(table, _NEW_CHAIN, _describe(chain), framing.CREATE)
        for rule in chain.rules:
            body = text(_RULE_CHAIN, chain.name) + nested(_RULE_EXPRESSIONS, rule)
            yield _request(table, _NEW_RULE, body, framing.CREATE | framing.APPEND)


def _create(table: Table) -> Request:
    """Also goes before a deletion, which would fail the batch if the table had just gone."""
    return _request(table, _NEW_TABLE, flags=framing.CREATE)


def _delete(table: Table) -> Request:
    return _request(table, _DELETE_TABLE)


def _request(table: Table, operation: int, body: bytes = b"", flags: int = 0) -> Request:
    header = struct.pack("B3x", table.family) + text(_TABLE_NAME, table.name)
    action = f"use nftables table {table.name}"
    return Request(action, _SUBSYSTEM << 8 | operation, header + body, flags)


def _commit(namespace: Namespace, requests: Sequence[Request]) -> None:
    begin = Request(requests[0].action, _BEGIN, _SUBSYSTEM.to_bytes(_HEADER_SIZE))
    namespace.netfilter.transact(begin, requests, begin._replace(type=_END))
