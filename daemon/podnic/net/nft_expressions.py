"""The matches and statements that podnic's rules are made of. Join them with `+`.

Each docstring is what `nft list ruleset` prints. Attribute numbers are those of
linux/netfilter/nf_tables.h.
"""

import struct

from podnic.net.netlink.framing import nested, text
from podnic.net.nftables import LIST_ELEMENT, U32, U64, data, number

BROADCAST, MULTICAST = 3, 5

_VERDICT, _REGISTER = 0, 1
_EQUAL, _UNEQUAL, _AT_LEAST = 0, 1, 5
_META_MARK, _META_INPUT_NAME, _META_OUTPUT_NAME, _META_TIME = 3, 6, 7, 30
_CT_STATE, _CT_MARK = 0, 3
_STATE_NEW = 1 << 3
_FIB_SOURCE, _FIB_DESTINATION, _FIB_INPUT_LINK = 1 << 0, 1 << 1, 1 << 3
_FIB_OUTPUT_LINK, _FIB_TYPE = 1, 3
_ALL_BITS = 0xFFFFFFFF
_TO_NETWORK_ORDER, _INVERTED, _DROP = 1, 1, 0

_EXPRESSION_NAME, _EXPRESSION_DATA = 1, 2
_DESTINATION, _KEY, _META_SOURCE, _CT_SOURCE = 1, 2, 3, 4  # Of meta, ct, fib and immediate.
_FIB_RESULT, _FIB_FLAGS = 2, 3
_IMMEDIATE_DATA, _DATA_VERDICT, _VERDICT_CODE = 2, 2, 1
_LOOKUP_SET, _LOOKUP_SOURCE, _LOOKUP_FLAGS = 1, 2, 5
_CMP_SOURCE, _CMP_OPERATOR, _CMP_DATA = 1, 2, 3
_BITWISE_LENGTH, _BITWISE_MASK, _BITWISE_XOR = 3, 4, 5
_ORDER_OPERATOR, _ORDER_LENGTH, _ORDER_SIZE = 3, 4, 5
_FROM_REGISTER, _TO_REGISTER = 1, 2  # Of bitwise and byteorder.
_IN_PLACE = number(_FROM_REGISTER, _REGISTER) + number(_TO_REGISTER, _REGISTER)


def arrives_by(prefix: str) -> bytes:
    """iifname "prefix*" """
    return _load("meta", _META_INPUT_NAME) + _compare(_EQUAL, prefix.encode())


def does_not_leave_by(prefix: str) -> bytes:
    """oifname != "prefix*" """
    return _load("meta", _META_OUTPUT_NAME) + _compare(_UNEQUAL, prefix.encode())


def source_is_routed_elsewhere() -> bytes:
    """fib saddr . iif oif 0"""
    return _fib(_FIB_OUTPUT_LINK, _FIB_SOURCE | _FIB_INPUT_LINK) + _compare(_EQUAL, bytes(U32))


def destination_is(kind: int) -> bytes:
    """fib daddr type kind"""
    return _fib(_FIB_TYPE, _FIB_DESTINATION) + _compare(_EQUAL, struct.pack("=I", kind))


def opens_connection() -> bytes:
    """ct state new"""
    return _load("ct", _CT_STATE) + _has_bit(_STATE_NEW)


def connection_is_marked(bit: int) -> bytes:
    """ct mark & bit != 0"""
    return _load("ct", _CT_MARK) + _has_bit(bit)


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


def mark_connection(bit: int) -> bytes:
    """ct mark set ct mark | bit"""
    store = _expression("ct", number(_KEY, _CT_MARK), number(_CT_SOURCE, _REGISTER))
    return _load("ct", _CT_MARK) + _bits(keep=_ALL_BITS ^ bit, flip=bit) + store


def mark_packet(bit: int) -> bytes:
    """meta mark set meta mark | bit"""
    store = _expression("meta", number(_KEY, _META_MARK), number(_META_SOURCE, _REGISTER))
    return _load("meta", _META_MARK) + _bits(keep=_ALL_BITS ^ bit, flip=bit) + store


def masquerade() -> bytes:
    return _expression("masq")


def drop() -> bytes:
    verdict = nested(_IMMEDIATE_DATA, nested(_DATA_VERDICT, number(_VERDICT_CODE, _DROP)))
    return _expression("immediate", number(_DESTINATION, _VERDICT), verdict)


def _expression(name: str, *fields: bytes) -> bytes:
    return nested(LIST_ELEMENT, text(_EXPRESSION_NAME, name), nested(_EXPRESSION_DATA, *fields))


def _load(source: str, key: int) -> bytes:
    return _expression(source, number(_DESTINATION, _REGISTER), number(_KEY, key))


def _fib(result: int, flags: int) -> bytes:
    fields = number(_FIB_RESULT, result) + number(_FIB_FLAGS, flags)
    return _expression("fib", number(_DESTINATION, _REGISTER), fields)


def _compare(operator: int, value: bytes) -> bytes:
    fields = number(_CMP_SOURCE, _REGISTER) + number(_CMP_OPERATOR, operator)
    return _expression("cmp", fields, data(_CMP_DATA, value))


def _bits(keep: int, flip: int = 0) -> bytes:
    mask = data(_BITWISE_MASK, struct.pack("=I", keep))
    xor = data(_BITWISE_XOR, struct.pack("=I", flip))
    return _expression("bitwise", _IN_PLACE, number(_BITWISE_LENGTH, U32), mask, xor)


def _has_bit(bit: int) -> bytes:
    return _bits(keep=bit) + _compare(_UNEQUAL, bytes(U32))
