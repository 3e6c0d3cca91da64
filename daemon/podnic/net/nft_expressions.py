"""The matches and statements that podnic's rules are made of. Join them with `+`.

Each docstring is what `nft list ruleset` prints. Attribute numbers are those of
linux/netfilter/nf_tables.h.
"""

import struct

from podnic.net.netlink import nested, text
from podnic.net.nftables import data, number

BROADCAST, MULTICAST = 3, 5

_VERDICT, _REGISTER = 0, 1
_EQUAL, _UNEQUAL, _AT_LEAST = 0, 1, 5
_META_MARK, _META_INPUT_NAME, _META_OUTPUT_NAME, _META_TIME = 3, 6, 7, 30
_CT_STATE, _CT_MARK = 0, 3
_STATE_NEW = 1 << 3
_FIB_SOURCE, _FIB_DESTINATION, _FIB_INPUT_LINK = 1 << 0, 1 << 1, 1 << 3
_FIB_OUTPUT_LINK, _FIB_TYPE = 1, 3
_ALL_BITS = 0xFFFFFFFF


def arrives_by(prefix: str) -> bytes:
    """iifname "prefix*" """
    return _load("meta", _META_INPUT_NAME) + _compare(_EQUAL, prefix.encode())


def does_not_leave_by(prefix: str) -> bytes:
    """oifname != "prefix*" """
    return _load("meta", _META_OUTPUT_NAME) + _compare(_UNEQUAL, prefix.encode())


def source_is_routed_elsewhere() -> bytes:
    """fib saddr . iif oif 0"""
    fields = number(2, _FIB_OUTPUT_LINK) + number(3, _FIB_SOURCE | _FIB_INPUT_LINK)
    return _expression("fib", number(1, _REGISTER), fields) + _compare(_EQUAL, bytes(4))


def destination_is(kind: int) -> bytes:
    """fib daddr type kind"""
    fields = number(1, _REGISTER) + number(2, _FIB_TYPE) + number(3, _FIB_DESTINATION)
    return _expression("fib", fields) + _compare(_EQUAL, struct.pack("=I", kind))


def opens_connection() -> bytes:
    """ct state new"""
    return _load("ct", _CT_STATE) + _has_bit(_STATE_NEW)


def connection_is_marked(bit: int) -> bytes:
    """ct mark & bit != 0"""
    return _load("ct", _CT_MARK) + _has_bit(bit)


def time_has_reached(nanoseconds: int) -> bytes:
    """meta time >= ..."""
    # Comparisons go byte by byte, so the time is first put in network order.
    swap = number(1, _REGISTER) + number(2, _REGISTER) + number(3, 1) + number(4, 8) + number(5, 8)
    in_order = _load("meta", _META_TIME) + _expression("byteorder", swap)
    return in_order + _compare(_AT_LEAST, nanoseconds.to_bytes(8))


def timer_has_expired(name: str) -> bytes:
    """meta mark & 0 != @name"""
    inverted = number(5, 1)
    lookup = _expression("lookup", text(1, name), number(2, _REGISTER), inverted)
    return _load("meta", _META_MARK) + _bits(keep=0) + lookup


def mark_connection(bit: int) -> bytes:
    """ct mark set ct mark | bit"""
    store = _expression("ct", number(2, _CT_MARK), number(4, _REGISTER))
    return _load("ct", _CT_MARK) + _bits(keep=_ALL_BITS ^ bit, flip=bit) + store


def mark_packet(bit: int) -> bytes:
    """meta mark set meta mark | bit"""
    store = _expression("meta", number(2, _META_MARK), number(3, _REGISTER))
    return _load("meta", _META_MARK) + _bits(keep=_ALL_BITS ^ bit, flip=bit) + store


def masquerade() -> bytes:
    return _expression("masq")


def drop() -> bytes:
    return _expression("immediate", number(1, _VERDICT), nested(2, nested(2, number(1, 0))))


def _expression(name: str, *fields: bytes) -> bytes:
    return nested(1, text(1, name), nested(2, *fields))


def _load(source: str, key: int) -> bytes:
    return _expression(source, number(1, _REGISTER), number(2, key))


def _compare(operator: int, value: bytes) -> bytes:
    return _expression("cmp", number(1, _REGISTER), number(2, operator), data(3, value))


def _bits(keep: int, flip: int = 0) -> bytes:
    registers = number(1, _REGISTER) + number(2, _REGISTER) + number(3, 4)
    operands = data(4, struct.pack("=I", keep)) + data(5, struct.pack("=I", flip))
    return _expression("bitwise", registers, operands)


def _has_bit(bit: int) -> bytes:
    return _bits(keep=bit) + _compare(_UNEQUAL, bytes(4))
