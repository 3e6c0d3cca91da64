"""Whole nftables tables, replaced or changed atomically over netlink.

libnftables is not used: it is unsafe in threads, exits the process when it cannot open a socket,
and has to parse the rules of other software, which may be newer than it is.
Attribute numbers are those of linux/netfilter/nf_tables.h.
"""

import errno
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from podnic.net.netlink import framing
from podnic.net.netlink.framing import KernelError, Request, as_text, attribute, nested, text
from podnic.net.netns.namespace import Namespace

INET, NETDEV = 1, 5
PREROUTING, INPUT, FORWARD, OUTPUT, POSTROUTING = range(5)
INGRESS, EGRESS = 0, 1
LAST = 2**31 - 1
"""The priority after all others."""

_SUBSYSTEM = 10
_BEGIN, _END = 16, 17
_NEW_TABLE, _GET_TABLE, _DELETE_TABLE, _NEW_CHAIN, _GET_CHAIN, _DELETE_CHAIN = range(6)
_NEW_RULE, _GET_RULE, _DELETE_RULE, _NEW_SET, _GET_SET, _DELETE_SET = range(6, 12)
_NEW_ELEMENT, _GET_ELEMENT, _DELETE_ELEMENT = 12, 13, 14
_GET_GENERATION, _NEW_OBJECT, _GET_OBJECT, _TAKE_OBJECT = 16, 18, 19, 21
LIST_ELEMENT, _DATA_VALUE = 1, 1
_TABLE_NAME, _TABLE_FLAGS, _TABLE_USE = 1, 2, 3
_CHAIN_NAME, _CHAIN_HOOK, _CHAIN_POLICY, _CHAIN_TYPE = 3, 4, 5, 7
_HOOK_NUMBER, _HOOK_PRIORITY, _HOOK_DEVICE = 1, 2, 3
_RULE_CHAIN, _RULE_EXPRESSIONS = 2, 4
_SET_NAME, _SET_FLAGS, _SET_KEY_TYPE, _SET_KEY_LENGTH, _SET_SHAPE, _SET_ID = 2, 3, 4, 5, 9, 10
_SET_TIMEOUT, _SET_SWEEP, _SHAPE_SIZE = 11, 12, 1
_ELEMENTS_SET, _ELEMENTS, _ELEMENT_KEY, _ELEMENT_FLAGS, _ELEMENT_TIMEOUT = 2, 3, 1, 3, 4
_OBJECT_NAME, _OBJECT_TYPE, _OBJECT_DATA, COUNTER, _PACKETS = 2, 3, 4, 1, 2
_GENERATION = 1
U32, U64 = 4, 8
_ACCEPT, _NO_FLAGS, _ANY_ID, _NESTED, _HEADER_SIZE = 1, 0, 1, 0x8000, 4
_HAS_INTERVALS, _HAS_TIMEOUTS, _FILLED_BY_RULES, _ENDS_INTERVAL = 0x4, 0x10, 0x20, 1
_ELEMENTS_PER_REQUEST = 1000
_MOST_NOTES = 256
_ABSENT = (errno.ENOENT, errno.EINVAL)  # EINVAL: this kernel has no nftables.


class Field(NamedTuple):
    """A part of a set's key. The type only tells `nft list` how to print it."""

    type: int
    size: int


ADDRESS = {4: Field(7, 4), 6: Field(8, 16)}
PROTOCOL, PORT, _MARK = Field(12, 1), Field(13, 2), Field(19, 4)


class Chain(NamedTuple):
    name: str
    type: str
    """Empty for a chain that only other rules lead to."""
    hook: int
    priority: int
    rules: tuple[bytes, ...]
    """Each is a concatenation of `nft_expressions`."""
    device: str = ""


def subchain(name: str, *rules: bytes) -> Chain:
    return Chain(name, "", 0, 0, rules)


class Timer(NamedTuple):
    """A set whose one element, zero, expires on the monotonic clock."""

    name: str
    milliseconds: int


class Set(NamedTuple):
    name: str
    fields: tuple[Field, ...]
    keys: frozenset[bytes] = frozenset()
    """In a key of several fields, each is padded to four bytes."""
    intervals: tuple[tuple[int, int], ...] = ()
    """In place of keys: the first and last of each run, in order, with gaps between them."""
    note_seconds: int = 0
    """If set, rules fill the set, and each key stays for this long."""


class Table(NamedTuple):
    family: int
    name: str
    chains: tuple[Chain, ...] = ()
    timer: Timer | None = None
    sets: tuple[Set, ...] = ()
    counters: tuple[str, ...] = ()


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


def ensure(namespace: Namespace, table: Table) -> bool:
    """True if the table was missing or changed."""
    if is_changed := not is_intact(namespace, table):
        install(namespace, table)
    return is_changed


def update(namespace: Namespace, old: Table, new: Table) -> None:
    """Send only the difference, at once. A name keeps its hook, its fields and its intervals."""
    if requests := list(_difference(old, new)):
        _commit(namespace, requests)


def remove(namespace: Namespace, table: Table) -> None:
    if exists(namespace, table):
        _commit(namespace, [_create(table), _delete(table)])


def remove_chain(namespace: Namespace, table: Table, name: str) -> None:
    named = text(_CHAIN_NAME, name)
    if namespace.netfilter.get(_request(table, _GET_CHAIN, named)._replace(harmless=_ABSENT)):
        _commit(namespace, [_request(table, _DELETE_CHAIN, named)])


def exists(namespace: Namespace, table: Table) -> bool:
    return (
        namespace.netfilter.get(_request(table, _GET_TABLE)._replace(harmless=_ABSENT)) is not None
    )


def is_intact(namespace: Namespace, table: Table) -> bool:
    """Whether the table is awake, and has just these chains, hooks, policies, rules and keys."""
    answers = []
    for request in _descriptions(table):
        body = namespace.netfilter.get(request)
        if body is None:
            return False
        answers.append(body[_HEADER_SIZE:])
    rules = namespace.netfilter.dump(_request(table, _GET_RULE))
    return _matches(table, tuple(answers), tuple(body[_HEADER_SIZE:] for body in rules)) and all(
        keys_in(namespace, table, each.name) == {*each.keys, *(key for key, _ in _bounds(each))}
        for each in table.sets
        if not each.note_seconds
    )


def generation(namespace: Namespace) -> bytes:
    """Changes whenever any table of the namespace does."""
    request = Request("read nftables", _SUBSYSTEM << 8 | _GET_GENERATION, bytes(_HEADER_SIZE))
    return framing.attributes(namespace.netfilter.get(request) or b"", _HEADER_SIZE)[_GENERATION]


def keys_in(namespace: Namespace, table: Table, name: str) -> set[bytes]:
    request = _request(table, _GET_ELEMENT, text(_ELEMENTS_SET, name))._replace(harmless=_ABSENT)
    return {
        framing.attributes(framing.attributes(element)[_ELEMENT_KEY])[_DATA_VALUE]
        for body in namespace.netfilter.dump(request)
        for _, element in _split(framing.attributes(body, _HEADER_SIZE).get(_ELEMENTS, b""))
    }


def take_count(namespace: Namespace, table: Table, counter: str) -> int:
    """The packets since the last call."""
    return _count(namespace, table, counter, _TAKE_OBJECT)


def read_count(namespace: Namespace, table: Table, counter: str) -> int:
    return _count(namespace, table, counter, _GET_OBJECT)


def _count(namespace: Namespace, table: Table, counter: str, verb: int) -> int:
    request = _request(table, verb, _counter(counter))._replace(harmless=_ABSENT)
    found = framing.attributes(namespace.netfilter.get(request) or b"", _HEADER_SIZE)
    return int.from_bytes(framing.attributes(found.get(_OBJECT_DATA, b"")).get(_PACKETS, b""))


@lru_cache(maxsize=8)
def _descriptions(table: Table) -> tuple[Request, ...]:
    """The requests that read the table, and then each of its chains."""
    chains = (_request(table, _GET_CHAIN, text(_CHAIN_NAME, chain.name)) for chain in table.chains)
    return tuple(each._replace(harmless=_ABSENT) for each in (_request(table, _GET_TABLE), *chains))


@lru_cache(maxsize=16)  # Every ADD asks about the node's table, which hardly ever changes.
def _matches(table: Table, descriptions: tuple[bytes, ...], rules: tuple[bytes, ...]) -> bool:
    members = len(table.chains) + bool(table.timer) + len(table.sets) + len(table.counters)
    wanted = [number(_TABLE_FLAGS, _NO_FLAGS) + number(_TABLE_USE, members)]
    accepting = number(_CHAIN_POLICY, _ACCEPT)
    wanted += [_describe(chain) + accepting * bool(chain.type) for chain in table.chains]
    listed: dict[str, list[bytes]] = {}
    for rule in map(framing.attributes, rules):
        listed.setdefault(as_text(rule[_RULE_CHAIN]), []).append(rule.get(_RULE_EXPRESSIONS, b""))
    for chain in table.chains:
        own = listed.get(chain.name, [])
        if len(own) != len(chain.rules) or not all(map(_is_same_rule, chain.rules, own)):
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
    offset = 0
    while offset < len(attributes):
        length, kind = struct.unpack_from("=HH", attributes, offset)
        yield kind, attributes[offset + 4 : offset + length]
        offset += (length + 3) & ~3 or 4


def _describe(chain: Chain) -> bytes:
    if not chain.type:
        return text(_CHAIN_NAME, chain.name)
    device = text(_HOOK_DEVICE, chain.device) if chain.device else b""
    hook = number(_HOOK_NUMBER, chain.hook) + number(_HOOK_PRIORITY, chain.priority) + device
    return text(_CHAIN_NAME, chain.name) + nested(_CHAIN_HOOK, hook) + text(_CHAIN_TYPE, chain.type)


@lru_cache(maxsize=4)
def _from_nothing(table: Table) -> tuple[Request, ...]:
    exclusive = _request(table, _NEW_TABLE, flags=framing.CREATE | framing.EXCLUSIVE)
    return exclusive, *_contents(table)


def _contents(table: Table) -> Iterator[Request]:
    if timer := table.timer:
        yield _new_set(table, Set(timer.name, (_MARK,)), _HAS_TIMEOUTS)
        zero = data(_ELEMENT_KEY, bytes(U32)) + number(_ELEMENT_TIMEOUT, timer.milliseconds, U64)
        yield from _elements(table, _NEW_ELEMENT, timer.name, [zero])
    yield from _difference(Table(table.family, table.name), table)


def _difference(old: Table, new: Table) -> Iterator[Request]:
    """What a rule names comes before the rule, and goes after it."""
    for counter in (each for each in new.counters if each not in old.counters):
        yield _request(new, _NEW_OBJECT, _counter(counter) + nested(_OBJECT_DATA), framing.CREATE)
    sets, chains = {each.name: each for each in old.sets}, {each.name: each for each in old.chains}
    for each in new.sets:
        yield from _fill(new, sets.pop(each.name, None), each)
    changed = [chain for chain in new.chains if chains.get(chain.name) != chain]
    gone = chains.keys() - {chain.name for chain in new.chains}
    for chain in (each for each in changed if each.name not in chains):
        yield _request(new, _NEW_CHAIN, _describe(chain), framing.CREATE)
    for name in (*gone, *(chain.name for chain in changed if chain.name in chains)):
        yield _request(new, _DELETE_RULE, text(_RULE_CHAIN, name))
    for chain in changed:
        for rule in chain.rules:
            body = text(_RULE_CHAIN, chain.name) + nested(_RULE_EXPRESSIONS, rule)
            yield _request(new, _NEW_RULE, body, framing.CREATE | framing.APPEND)
    yield from (_request(new, _DELETE_CHAIN, text(_CHAIN_NAME, name)) for name in gone)
    yield from (_request(new, _DELETE_SET, text(_SET_NAME, name)) for name in sets)


def _fill(table: Table, old: Set | None, new: Set) -> Iterator[Request]:
    if old is None:
        flags = (_HAS_TIMEOUTS | _FILLED_BY_RULES) * bool(new.note_seconds)
        yield _new_set(table, new, flags | _HAS_INTERVALS * bool(new.intervals))
        bounds = [data(_ELEMENT_KEY, k) + number(_ELEMENT_FLAGS, end) for k, end in _bounds(new)]
        yield from _elements(table, _NEW_ELEMENT, new.name, bounds)
    before = old.keys if old else frozenset()
    if before is not new.keys:
        yield from _elements(table, _DELETE_ELEMENT, new.name, _only_in(before, new.keys))
        yield from _elements(table, _NEW_ELEMENT, new.name, _only_in(new.keys, before))


@lru_cache(maxsize=64)  # Many pods get the same change.
def _only_in(keys: frozenset[bytes], others: frozenset[bytes]) -> list[bytes]:
    return [data(_ELEMENT_KEY, key) for key in keys - others]


def _bounds(of: Set) -> Iterable[tuple[bytes, int]]:
    """An interval ends before its second key. The one that reaches the top has none."""
    size = of.fields[0].size
    return [
        (bound.to_bytes(size), flags)
        for first, last in of.intervals
        for bound, flags in ((first, _NO_FLAGS), (last + 1, _ENDS_INTERVAL))
        if bound < 1 << 8 * size
    ]


def _new_set(table: Table, new: Set, flags: int) -> Request:
    kind = sum(field.type << 6 * place for place, field in enumerate(reversed(new.fields)))
    padded = sum(field.size + -field.size % U32 for field in new.fields)
    body = text(_SET_NAME, new.name) + number(_SET_FLAGS, flags) + number(_SET_ID, _ANY_ID)
    body += number(_SET_KEY_TYPE, kind)
    body += number(_SET_KEY_LENGTH, padded if new.fields[1:] else new.fields[0].size)
    if milliseconds := new.note_seconds * 1000:
        body += number(_SET_TIMEOUT, milliseconds, U64) + number(_SET_SWEEP, milliseconds // 4)
        body += nested(_SET_SHAPE, number(_SHAPE_SIZE, _MOST_NOTES))
    return _request(table, _NEW_SET, body, framing.CREATE)


def _elements(table: Table, operation: int, name: str, all_: Sequence[bytes]) -> Iterator[Request]:
    for start in range(0, len(all_), _ELEMENTS_PER_REQUEST):
        some = (nested(LIST_ELEMENT, each) for each in all_[start : start + _ELEMENTS_PER_REQUEST])
        body = text(_ELEMENTS_SET, name) + nested(_ELEMENTS, *some)
        yield _request(table, operation, body, framing.CREATE * (operation == _NEW_ELEMENT))


def _counter(name: str) -> bytes:
    return text(_OBJECT_NAME, name) + number(_OBJECT_TYPE, COUNTER)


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
