"""Forgetting the connections of an address, so that its next user inherits none."""

import errno
import threading
from collections.abc import Collection, Iterable

from podnic.model.values import IP
from podnic.net.netlink import framing
from podnic.net.netlink.addresses import FAMILY
from podnic.net.netlink.framing import KernelError, Request, attribute, nested, u32
from podnic.net.netns.namespace import Namespace

_GET, _DELETE = 0x101, 0x102
_ORIGINAL, _REPLY, _ID, _ZONE, _FILTER = 1, 2, 12, 18, 25
_ADDRESSES, _SOURCE_V4, _SOURCE_V6 = 1, 1, 3
_TRANSPORT, _PROTOCOL, _DESTINATION_PORT, _UDP = 2, 1, 3, b"\x11"
_BY_SOURCE = 1
_HEADER_SIZE = 4
_ACTION = "forget the address's connections"
_ENTRIES_PER_WALK = 2000
"""About how many entries can be read in the time that the kernel walks its hash table once."""
_MOST_TO_FLUSH = 4
"""For more addresses, one dump is faster than two flushes for each."""


class Conntrack:
    """A walk of the table takes milliseconds even when it is empty, so callers share walks."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._asking, self._walking = threading.Lock(), threading.Lock()
        self._asked: set[IP] = set()

    def forget(self, ips: Iterable[IP]) -> None:
        mine = set(ips)
        with self._asking:
            self._asked |= mine
        with self._walking:
            with self._asking:
                if self._asked.isdisjoint(mine):
                    return  # Another caller's walk began after this call did.
                batch, self._asked = self._asked, set()
            try:
                self._delete_entries(batch)
            except BaseException:
                with self._asking:
                    self._asked |= batch
                raise

    def forget_udp_ports(self, ports: Collection[int]) -> None:
        """The flows to these ports, at whichever address."""
        wanted, deletions = {(_UDP, port.to_bytes(2)) for port in ports}, []
        for body in self._namespace.netfilter.dump(Request(_ACTION, _GET, bytes(_HEADER_SIZE))):
            entry = framing.attributes(body, _HEADER_SIZE)
            ends = framing.attributes(framing.attributes(entry[_ORIGINAL])[_TRANSPORT])
            if (ends[_PROTOCOL], ends.get(_DESTINATION_PORT)) in wanted:
                deletions.append(_deletion(body, entry))
        self._namespace.netfilter.change(*deletions)

    def _delete_entries(self, ips: set[IP]) -> None:
        """Every connection has the address as its source in one direction, also under NAT."""
        flushable = len(ips) <= _MOST_TO_FLUSH and all(ip.version == 4 for ip in ips)
        if not (flushable and self._flush(ips)):
            self._dump_and_delete(ips)

    def _flush(self, ips: set[IP]) -> bool:
        """Skips the empty buckets, which a dump locks one by one. False before Linux 6.12."""
        flushes = (Request(_ACTION, _DELETE, each) for each in _ipv4_filters(ips))
        try:
            self._namespace.netfilter.change(*flushes)
        except KernelError as error:
            # An older kernel takes the address for an incomplete connection, and deletes nothing.
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
            return False
        return True

    def _dump_and_delete(self, ips: set[IP]) -> None:
        packed = {ip.packed for ip in ips}
        deletions = []
        for selector in _selectors(ips, self._count()):
            for body in self._namespace.netfilter.dump(Request(_ACTION, _GET, selector)):
                if not any(each in body for each in packed):
                    continue
                entry = framing.attributes(body, _HEADER_SIZE)
                if packed & {_source(entry[_ORIGINAL]), _source(entry[_REPLY])}:
                    deletions.append(_deletion(body, entry))
        self._namespace.netfilter.change(*deletions)

    def _count(self) -> int:
        try:
            return int(self._namespace.read_sysctl("netfilter/nf_conntrack_count"))
        except KernelError as error:
            if error.errno != errno.ENOENT:
                raise
            return 0  # The module is not loaded.


def _selectors(ips: set[IP], entries: int) -> list[bytes]:
    """One dump of everything, or filtered ones where they cost less."""
    if entries <= 2 * len(ips) * _ENTRIES_PER_WALK:
        return [bytes(_HEADER_SIZE)] if entries else []
    return _ipv4_filters(ips) + [_header(6)] * any(ip.version == 6 for ip in ips)


def _ipv4_filters(ips: set[IP]) -> list[bytes]:
    """Kernels differ on whether an IPv6 filter keeps or drops what matches."""
    return [
        _header(4)
        + nested(direction, nested(_ADDRESSES, attribute(_SOURCE_V4, ip.packed)))
        + nested(_FILTER, u32(direction, _BY_SOURCE))
        for ip in ips
        if ip.version == 4
        for direction in (_ORIGINAL, _REPLY)
    ]


def _header(version: int) -> bytes:
    return bytes([FAMILY[version], 0, 0, 0])


def _source(direction: bytes) -> bytes:
    found = framing.attributes(framing.attributes(direction)[_ADDRESSES])
    return found.get(_SOURCE_V4) or found[_SOURCE_V6]


def _deletion(body: bytes, entry: dict[int, bytes]) -> Request:
    rest = b"".join(attribute(kind, entry[kind]) for kind in (_ID, _ZONE) if kind in entry)
    identity = body[:_HEADER_SIZE] + nested(_ORIGINAL, entry[_ORIGINAL]) + rest
    return Request(_ACTION, _DELETE, identity, harmless=(errno.ENOENT,))
