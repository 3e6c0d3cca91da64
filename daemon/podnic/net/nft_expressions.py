"""The matches and statements that podnic's rules are made of. Join them with `+`.

Each docstring is what `nft list ruleset` prints. Attribute numbers are those of
linux/netfilter/nf_tables.h.
"""

import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from podnic.model.values import IP
from podnic.net.netlink.framing import nested, text
from podnic.net.nftables import COUNTER, LIST_ELEMENT, U32, U64, data, number

LOCAL, BROADCAST, MULTICAST = 2, 3, 5
"""Kinds of destination."""
End = Literal["source", "destination"]

_VERDICT, _REGISTER, _SECOND_REGISTER, _FIRST_WORD = 0, 1, 2, 8
_EQUAL, _UNEQUAL, _AT_MOST, _AT_LEAST = 0, 1, 3, 5
_META_MARK, _META_INPUT, _META_OUTPUT, _META_INPUT_NAME, _META_OUTPUT_NAME = 3, 4, 5, 6, 7
_META_ROUTE_CLASS, _META_FAMILY, _META_PROTOCOL, _META_TIME = 13, 15, 16, 30
_FAMILIES = {4: 2, 6: 10}
_CT_STATE, _CT_DIRECTION, _CT_STATUS, _CT_MARK, _CT_ZONE = 0, 1, 2, 3, 17
_ORIGINAL, _REPLY = b"\0", b"\1"
_STATE_ESTABLISHED, _STATE_RELATED, _STATE_NEW, _STATUS_DNAT = 1 << 1, 1 << 2, 1 << 3, 1 << 5
_FIB_SOURCE, _FIB_DESTINATION, _FIB_INPUT_LINK = 1 << 0, 1 << 1, 1 << 3
_FIB_OUTPUT_LINK, _FIB_OUTPUT_NAME, _FIB_TYPE = 1, 2, 3
_FRAME, _NETWORK_HEADER, _TRANSPORT_HEADER = 0, 1, 2
_ADDRESS_AT = {(4, "source"): 12, (4, "destination"): 16, (6, "source"): 8, (6, "destination"): 24}
_TCP, _TCP_FLAGS_AT, _SYN, _PORT_AT = 6, 13, 0x02, 2
_ALL_BITS = 0xFFFFFFFF
_TO_NETWORK_ORDER, _INVERTED = 1, 1
_DROP, _ACCEPT, _JUMP, _GO_TO = 0, 1, -3, -4

_EXPRESSION_NAME, _EXPRESSION_DATA = 1, 2
_DESTINATION, _KEY, _META_SOURCE, _CT_SIDE, _CT_SOURCE = 1, 2, 3, 3, 4  # Of meta, ct and others.
_FIB_RESULT, _FIB_FLAGS = 2, 3
_IMMEDIATE_DATA, _DATA_VERDICT, _VERDICT_CODE, _VERDICT_CHAIN = 2, 2, 1, 2
_LOOKUP_SET, _LOOKUP_SOURCE, _LOOKUP_FLAGS = 1, 2, 5
_CMP_SOURCE, _CMP_OPERATOR, _CMP_DATA = 1, 2, 3
_BITWISE_LENGTH, _BITWISE_MASK, _BITWISE_XOR = 3, 4, 5
_ORDER_OPERATOR, _ORDER_LENGTH, _ORDER_SIZE = 3, 4, 5
_PAYLOAD_BASE, _PAYLOAD_OFFSET, _PAYLOAD_LENGTH, _PAYLOAD_SOURCE = 2, 3, 4, 5
_SUM_TYPE, _SUM_OFFSET, _SUM_FLAGS, _FORWARD_LINK = 6, 7, 8, 1
_SUMS = {_FRAME: (0, 0, 0), _NETWORK_HEADER: (0, 0, 1), _TRANSPORT_HEADER: (1, 2, 0)}
"""The type, offset and flags that keep ICMPv6's checksum right after a write to each header."""
_NAT_TYPE, _NAT_FAMILY, _NAT_ADDRESS, _NAT_PORT = 1, 2, 3, 5
_NAT_TYPES = {"source": 0, "destination": 1}
_NOTE_SET, _NOTE_OPERATION, _NOTE_KEY, _ADD = 1, 3, 4, 0
_OBJECT_TYPE, _OBJECT_NAME = 1, 2
_FROM_REGISTER, _TO_REGISTER = 1, 2  # Of bitwise and byteorder.
_IN_PLACE = number(_FROM_REGISTER, _REGISTER) + number(_TO_REGISTER, _REGISTER)


class Part(NamedTuple):
    """Something about a packet that can be compared, or go into a set's key."""

    expression: str
    fields: bytes
    size: int
    header: int = _FRAME


def _payload(base: int, offset: int, size: int) -> Part:
    fields = number(_PAYLOAD_BASE, base) + number(_PAYLOAD_OFFSET, offset)
    return Part("payload", fields + number(_PAYLOAD_LENGTH, size), size, base)


def in_frame(offset: int, size: int) -> Part:
    return _payload(_FRAME, offset, size)


def in_message(offset: int, size: int) -> Part:
    return _payload(_TRANSPORT_HEADER, offset, size)


PROTOCOL = Part("meta", number(_KEY, _META_PROTOCOL), 1)
PORT = _payload(_TRANSPORT_HEADER, _PORT_AT, 2)
NO_PORT = Part("immediate", data(_IMMEDIATE_DATA, bytes(2)), 2)
ICMP_TYPE = _payload(_TRANSPORT_HEADER, 0, 1)


@cache
def address(version: int, end: End) -> Part:
    """Only after `is_version`."""
    return _payload(_NETWORK_HEADER, _ADDRESS_AT[version, end], 4 if version == 4 else 16)


# Links


def arrives_by(prefix: str) -> bytes:
    """iifname "prefix*" """
    return _load("meta", _META_INPUT_NAME) + _compare(_EQUAL, prefix.encode())


def does_not_arrive_by(prefix: str) -> bytes:
    """iifname != "prefix*" """
    return _load("meta", _META_INPUT_NAME) + _compare(_UNEQUAL, prefix.encode())


def leaves_by(prefix: str) -> bytes:
    """oifname "prefix*" """
    return _load("meta", _META_OUTPUT_NAME) + _compare(_EQUAL, prefix.encode())


def does_not_leave_by(prefix: str) -> bytes:
    """oifname != "prefix*" """
    return _load("meta", _META_OUTPUT_NAME) + _compare(_UNEQUAL, prefix.encode())


def arrives_at(index: int) -> bytes:
    """iif index"""
    return _load("meta", _META_INPUT) + _compare(_EQUAL, struct.pack("=I", index))


def leaves_at(index: int) -> bytes:
    """oif index"""
    return _load("meta", _META_OUTPUT) + _compare(_EQUAL, struct.pack("=I", index))


# Packets


@cache
def is_version(version: int) -> bytes:
    """meta nfproto ipv4"""
    return _load("meta", _META_FAMILY) + _compare(_EQUAL, bytes([_FAMILIES[version]]))


@lru_cache(maxsize=64)
def has_address(end: End, ip: IP) -> bytes:
    """ip saddr 192.0.2.1"""
    return is_version(ip.version) + _read(address(ip.version, end)) + _compare(_EQUAL, ip.packed)


def lacks_address(end: End, ip: IP) -> bytes:
    """ip saddr != 192.0.2.1"""
    return is_version(ip.version) + _read(address(ip.version, end)) + _compare(_UNEQUAL, ip.packed)


@lru_cache(maxsize=1024)
def is_between(part: Part, first: int, last: int) -> bytes:
    """th dport 80-89"""
    low, high = first.to_bytes(part.size), last.to_bytes(part.size)
    if first == last:
        return _read(part) + _compare(_EQUAL, low)
    return _read(part) + _compare(_AT_LEAST, low) + _compare(_AT_MOST, high)


def is_protocol(protocol: int) -> bytes:
    """meta l4proto tcp"""
    return is_between(PROTOCOL, protocol, protocol)


def is_in(name: str, *parts: Part) -> bytes:
    """ip daddr . th dport @name"""
    lookup = _expression("lookup", text(_LOOKUP_SET, name), number(_LOOKUP_SOURCE, _REGISTER))
    return _read_key(parts) + lookup


def frame_has(offset: int, value: bytes) -> bytes:
    """@ll,offset value. It goes by what is on the wire, whatever the sender told the kernel."""
    return _read(_payload(_FRAME, offset, len(value))) + _compare(_EQUAL, value)


def has_route() -> bytes:
    """meta rtclassid 0. What a packet socket sends has none."""
    return _load("meta", _META_ROUTE_CLASS) + _compare(_EQUAL, bytes(U32))


def packet_is_marked(bit: int) -> bytes:
    """meta mark & bit != 0"""
    return _load("meta", _META_MARK) + _has_bit(bit)


# Routes


def source_is_routed_elsewhere() -> bytes:
    """fib saddr . iif oif 0"""
    return _fib(_FIB_OUTPUT_LINK, _FIB_SOURCE | _FIB_INPUT_LINK) + _compare(_EQUAL, bytes(U32))


def destination_is_routed_elsewhere() -> bytes:
    """fib daddr . iif oif 0"""
    return _fib(_FIB_OUTPUT_LINK, _FIB_DESTINATION | _FIB_INPUT_LINK) + _compare(_EQUAL, bytes(U32))


def destination_is_behind(prefix: str) -> bytes:
    """fib daddr oifname "prefix*" """
    return _fib(_FIB_OUTPUT_NAME, _FIB_DESTINATION) + _compare(_EQUAL, prefix.encode())


def destination_is_not_behind(prefix: str) -> bytes:
    """fib daddr oifname != "prefix*" """
    return _fib(_FIB_OUTPUT_NAME, _FIB_DESTINATION) + _compare(_UNEQUAL, prefix.encode())


def destination_is(kind: int) -> bytes:
    """fib daddr type kind"""
    return _fib(_FIB_TYPE, _FIB_DESTINATION) + _compare(_EQUAL, struct.pack("=I", kind))


# Connections


def opens_connection() -> bytes:
    """ct state new"""
    return _load("ct", _CT_STATE) + _has_bit(_STATE_NEW)


def is_request() -> bytes:
    """ct direction original"""
    return _load("ct", _CT_DIRECTION) + _compare(_EQUAL, _ORIGINAL)


def is_reply() -> bytes:
    """ct direction reply"""
    return _load("ct", _CT_DIRECTION) + _compare(_EQUAL, _REPLY)


def is_related() -> bytes:
    """ct state related"""
    return _load("ct", _CT_STATE) + _has_bit(_STATE_RELATED)


def goes_on_with_tcp() -> bytes:
    """ct state established tcp flags & syn == 0"""
    flags = _read(_payload(_TRANSPORT_HEADER, _TCP_FLAGS_AT, 1)) + _bits(keep=_SYN, size=1)
    established = _load("ct", _CT_STATE) + _has_bit(_STATE_ESTABLISHED)
    return established + is_protocol(_TCP) + flags + _compare(_EQUAL, b"\0")


def was_redirected() -> bytes:
    """ct status dnat"""
    return _load("ct", _CT_STATUS) + _has_bit(_STATUS_DNAT)


def connection_is_marked(bit: int) -> bytes:
    """ct mark & bit != 0"""
    return _load("ct", _CT_MARK) + _has_bit(bit)


def began_in_zone(zone: int) -> bytes:
    """ct original zone 1"""
    load = _expression("ct", number(_DESTINATION, _REGISTER), _original_zone())
    return load + _compare(_EQUAL, struct.pack("=H", zone))


# Time


def time_has_reached(nanoseconds: int) -> bytes:
    """meta time >= ..."""
    # Comparisons go byte by byte, so the time is first put in network order.
    swap = _IN_PLACE + number(_ORDER_OPERATOR, _TO_NETWORK_ORDER)
    swap += number(_ORDER_LENGTH, U64) + number(_ORDER_SIZE, U64)
    in_order = _load("meta", _META_TIME) + _expression("byteorder", swap)
    return in_order + _compare(_AT_LEAST, nanoseconds.to_bytes(U64))


def timer_has_expired(name: str) -> bytes:
    """meta mark & 0 != @name"""
    fields = text(_LOOKUP_SET, name) + number(_LOOKUP_SOURCE, _REGISTER)
    lookup = _expression("lookup", fields, number(_LOOKUP_FLAGS, _INVERTED))
    return _load("meta", _META_MARK) + _bits(keep=0) + lookup


# Statements


def mark_connection(bit: int) -> bytes:
    """ct mark set ct mark | bit"""
    store = _expression("ct", number(_KEY, _CT_MARK), number(_CT_SOURCE, _REGISTER))
    return _load("ct", _CT_MARK) + _bits(keep=_ALL_BITS ^ bit, flip=bit) + store


def unmark_connection(bit: int) -> bytes:
    """ct mark set ct mark & ~bit"""
    store = _expression("ct", number(_KEY, _CT_MARK), number(_CT_SOURCE, _REGISTER))
    return _load("ct", _CT_MARK) + _bits(keep=_ALL_BITS ^ bit) + store


def mark_packet(bit: int) -> bytes:
    """meta mark set meta mark | bit"""
    store = _expression("meta", number(_KEY, _META_MARK), number(_META_SOURCE, _REGISTER))
    return _load("meta", _META_MARK) + _bits(keep=_ALL_BITS ^ bit, flip=bit) + store


def begin_in_zone(zone: int) -> bytes:
    """ct original zone set 1"""
    store = _expression("ct", _original_zone(), number(_CT_SOURCE, _REGISTER))
    return _constant(_REGISTER, struct.pack("=H", zone)) + store


def rewrite(part: Part, value: Part | bytes) -> bytes:
    """ip6 daddr set ip6 saddr. Only for ICMPv6."""
    load = _constant(_REGISTER, value) if isinstance(value, bytes) else _read(value)
    checksum = map(number, (_SUM_TYPE, _SUM_OFFSET, _SUM_FLAGS), _SUMS[part.header])
    return load + _expression("payload", number(_PAYLOAD_SOURCE, _REGISTER), part.fields, *checksum)


def send_by(index: int) -> bytes:
    """fwd to index"""
    forward = _expression("fwd", number(_FORWARD_LINK, _REGISTER))
    return _constant(_REGISTER, struct.pack("=I", index)) + forward


def masquerade() -> bytes:
    return _expression("masq")


def keep_address(version: int, end: End) -> bytes:
    """snat ip to ip saddr. No later NAT rule then sees the connection."""
    return is_version(version) + _read(address(version, end)) + _nat(version, end)


def redirect_to(ip: IP, port: int) -> bytes:
    """dnat ip to 192.0.2.50:80"""
    target = _constant(_REGISTER, ip.packed) + _constant(_SECOND_REGISTER, port.to_bytes(2))
    return target + _nat(ip.version, "destination", number(_NAT_PORT, _SECOND_REGISTER))


def count(name: str) -> bytes:
    """counter name "name" """
    return _expression("objref", number(_OBJECT_TYPE, COUNTER), text(_OBJECT_NAME, name))


def note(name: str, *parts: Part) -> bytes:
    """add @name { ip saddr . th dport }"""
    fields = text(_NOTE_SET, name) + number(_NOTE_OPERATION, _ADD) + number(_NOTE_KEY, _REGISTER)
    return _read_key(parts) + _expression("dynset", fields)


@cache
def accept() -> bytes:
    return _verdict(_ACCEPT)


@cache
def drop() -> bytes:
    return _verdict(_DROP)


def jump(chain: str) -> bytes:
    return _verdict(_JUMP, text(_VERDICT_CHAIN, chain))


def go_to(chain: str) -> bytes:
    return _verdict(_GO_TO, text(_VERDICT_CHAIN, chain))


def _verdict(code: int, *chain: bytes) -> bytes:
    verdict = nested(_IMMEDIATE_DATA, nested(_DATA_VERDICT, number(_VERDICT_CODE, code), *chain))
    return _expression("immediate", number(_DESTINATION, _VERDICT), verdict)


def _expression(name: str, *fields: bytes) -> bytes:
    return nested(LIST_ELEMENT, text(_EXPRESSION_NAME, name), nested(_EXPRESSION_DATA, *fields))


@cache
def _load(source: str, key: int) -> bytes:
    return _expression(source, number(_DESTINATION, _REGISTER), number(_KEY, key))


@cache
def _read(part: Part, register: int = _REGISTER) -> bytes:
    return _expression(part.expression, number(_DESTINATION, register), part.fields)


def _read_key(parts: Sequence[Part]) -> bytes:
    loads, word = b"", 0
    for part in parts:
        # The kernel reports every fourth word by its older number, as a whole register.
        loads += _read(part, _FIRST_WORD + word if word % 4 else _REGISTER + word // 4)
        word += -(-part.size // U32)
    return loads


def _constant(register: int, value: bytes) -> bytes:
    return _expression("immediate", number(_DESTINATION, register), data(_IMMEDIATE_DATA, value))


def _original_zone() -> bytes:
    return number(_KEY, _CT_ZONE) + number(_CT_SIDE, _ORIGINAL[0], 1)


def _nat(version: int, end: End, *port: bytes) -> bytes:
    kind = number(_NAT_TYPE, _NAT_TYPES[end]) + number(_NAT_FAMILY, _FAMILIES[version])
    return _expression("nat", kind, number(_NAT_ADDRESS, _REGISTER), *port)


def _fib(result: int, flags: int) -> bytes:
    fields = number(_FIB_RESULT, result) + number(_FIB_FLAGS, flags)
    return _expression("fib", number(_DESTINATION, _REGISTER), fields)


def _compare(operator: int, value: bytes) -> bytes:
    fields = number(_CMP_SOURCE, _REGISTER) + number(_CMP_OPERATOR, operator)
    return _expression("cmp", fields, data(_CMP_DATA, value))


@cache
def _bits(keep: int, flip: int = 0, size: int = U32) -> bytes:
    code = "=I" if size == U32 else "=B"
    mask, xor = struct.pack(code, keep), struct.pack(code, flip)
    fields = data(_BITWISE_MASK, mask) + data(_BITWISE_XOR, xor)
    return _expression("bitwise", _IN_PLACE, number(_BITWISE_LENGTH, size), fields)


@cache
def _has_bit(bit: int) -> bytes:
    return _bits(keep=bit) + _compare(_UNEQUAL, bytes(U32))
