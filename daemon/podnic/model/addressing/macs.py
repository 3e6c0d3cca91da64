"""The MAC that goes with an address, so that neighbours' stale caches stay right."""

import zlib
from collections.abc import Iterable

from podnic.model.values import IP

_FIRST_BYTE = {4: 0xF2, 6: 0xF6}


def derive(vxnet: str, addresses: Iterable[IP]) -> str:
    """Distinct for distinct IPv4 addresses, and for IPv6 addresses within one /96."""
    address = min(addresses, key=lambda each: each.version)
    tail = int(address) & 0xFFFFFFFF
    if address.version == 6:
        tail ^= zlib.crc32(address.packed[:12])
    return (_prefix(vxnet, address.version) + tail.to_bytes(4)).hex(":")


def is_derived(vxnet: str, mac: str) -> bool:
    """Whether some address on the VxNet could be given this MAC."""
    return any(mac.startswith(_prefix(vxnet, version).hex(":")) for version in _FIRST_BYTE)


def _prefix(vxnet: str, version: int) -> bytes:
    return bytes([_FIRST_BYTE[version], zlib.crc32(vxnet.encode()) & 0xFF])
