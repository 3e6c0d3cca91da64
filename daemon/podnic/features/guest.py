"""A guard's link to a pod that may bridge it to a virtual machine (`plug: veth`).

The guest looks for its neighbours as on any wire. The guard answers for all of them, with one MAC
on every node, so the guest's caches stay right wherever it runs.
"""

import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache

from podnic.model.attachment import Attachment
from podnic.net import interfaces, nftables
from podnic.net import nft_expressions as nft
from podnic.net.netlink import links, neighbours
from podnic.net.netlink.framing import Request, kernel_errors
from podnic.net.netlink.links import Link
from podnic.net.netlink.neighbours import Neighbour
from podnic.net.netns.sandbox import Sandbox
from podnic.net.nftables import Chain, Table
from podnic.net.side_links import GUARD_INDEX, GUARD_NAME

GUARD_MAC = "ee:ee:ee:ee:ee:ee"

_ARP, _RARP, _IPV6 = b"\x08\x06", b"\x80\x35", b"\x86\xdd"
# Offsets in a frame.
_TO, _FROM, _TYPE, _ARP_SENDER, _ARP_TARGET = 0, 6, 12, 22, 38
_LENGTH, _NEXT_HEADER, _ICMP, _TARGET, _OPTION = 18, 20, 54, 62, 78
_SOLICITATION, _ADVERTISEMENT = b"\x87\0", b"\x88\0"
_WITH_ONE_OPTION, _ICMPV6 = (32).to_bytes(2), bytes([58])
_ROUTER_SOLICITED_OVERRIDE = b"\xe0\0\0\0"
_ANNOUNCEMENTS = "announcements"
_PROXY = {
    f"ipv4/conf/{GUARD_NAME}/proxy_arp": 1,
    f"ipv4/neigh/{GUARD_NAME}/proxy_delay": 0,
    f"ipv4/conf/{GUARD_NAME}/arp_ignore": 1,  # Or the guest would find its address taken.
}


def create_veth(pod: Sandbox, nic: Link) -> Request:
    """In the guard. The pod's end has the NIC's index, name and MAC."""
    return links.create_veth(
        pod, name=GUARD_NAME, mac=GUARD_MAC, mtu=nic.mtu, peer=nic, index=GUARD_INDEX
    )


def serve(record: Attachment, guard: Sandbox, mac: str) -> None:
    """The guard cannot ask for the guest's MAC, since it has the guest's address itself."""
    guard.write_sysctls(_PROXY)
    nftables.ensure(guard, _table(mac, record.own_link[1].addresses))
    for ip in record.claim.ips:
        neighbours.pin(guard, Neighbour(GUARD_INDEX, ip, mac))


def faults(record: Attachment, guard: Sandbox) -> Iterator[str]:
    if not nftables.is_intact(guard, _table(record.mac, record.own_link[1].addresses)):
        yield "the guard's nftables table netdev podnic_guest is missing or changed"
    if {each.ip for each in neighbours.pinned(guard, GUARD_INDEX)} != set(record.claim.ips):
        yield "the guard has no neighbour entry for the guest"


def has_announced(guard: Sandbox) -> bool:
    """The kernel counts, so a daemon that was down misses nothing."""
    return nftables.read_count(guard, _EMPTY, _ANNOUNCEMENTS) > 0


class Listener:
    """Calls back when the guest may have announced itself. It keeps the guard alive."""

    def __init__(self, guard: Sandbox, callback: Callable[[], None]) -> None:
        self._callback, self._closed = callback, threading.Event()
        with ExitStack() as opened, kernel_errors("listen for the guest"):
            self._sockets = [
                opened.enter_context(guard.socket(socket.AF_PACKET, socket.SOCK_RAW))
                for _ in (_ARP, _RARP)
            ]
            for each, kind in zip(self._sockets, (_ARP, _RARP), strict=True):
                each.bind((GUARD_NAME, int.from_bytes(kind)))
            self._opened = opened.pop_all()
        threading.Thread(target=self._listen, name="listening to a guest", daemon=True).start()

    def close(self) -> None:
        """Returns at once: closing a packet socket takes a grace period."""
        self._closed.set()

    def _listen(self) -> None:
        poller, by_number = select.poll(), {each.fileno(): each for each in self._sockets}
        for number in by_number:
            poller.register(number, select.POLLIN)
        with self._opened, suppress(OSError):  # The link has gone.
            while not self._closed.is_set():
                for number, _ in poller.poll(200):
                    by_number[number].recv(1)
                    self._callback()
                    self._closed.wait(0.005)  # A guest may send without end.


_EMPTY = Table(nftables.NETDEV, "podnic_guest", counters=(_ANNOUNCEMENTS,))


@lru_cache(maxsize=256)
def _table(mac_text: str, addresses: tuple[str, ...]) -> Table:
    mac, ips = links.pack_mac(mac_text), interfaces.ips_of(addresses)
    gratuitous = (
        nft.frame_has(_TYPE, _ARP)
        + nft.frame_has(_ARP_SENDER, mac + ip.packed)
        + nft.frame_has(_ARP_TARGET, ip.packed)
        for ip in ips
        if ip.version == 4
    )
    announcements = (nft.frame_has(_FROM, mac + _RARP), *gratuitous)
    # Duplicate address detection has no option with the sender's MAC, and gets no answer.
    asks = nft.frame_has(_TYPE, _IPV6) + nft.frame_has(_LENGTH, _WITH_ONE_OPTION + _ICMPV6)
    asks += nft.frame_has(_ICMP, _SOLICITATION) + nft.frame_has(_OPTION, b"\1\1")
    rules = (*(each + nft.count(_ANNOUNCEMENTS) for each in announcements), asks + _answer())
    chain = Chain("guest", "filter", nftables.INGRESS, 0, rules, GUARD_NAME)
    return _EMPTY._replace(chains=(chain,))


def _answer() -> bytes:
    """Linux has no proxy for all of IPv6, so the question itself is turned into its answer."""
    mac, source = links.pack_mac(GUARD_MAC), nft.address(6, "source")
    edits: list[tuple[nft.Part, nft.Part | bytes]] = [
        (nft.in_frame(_TO, 6), nft.in_frame(_FROM, 6)),
        (nft.in_frame(_FROM, 6), mac),
        (nft.address(6, "destination"), source),
        (source, nft.in_frame(_TARGET, 16)),
        (nft.in_message(0, 2), _ADVERTISEMENT),
        (nft.in_message(4, 4), _ROUTER_SOLICITED_OVERRIDE),
        (nft.in_message(_OPTION - _ICMP, 8), b"\2\1" + mac),
    ]
    return b"".join(nft.rewrite(*each) for each in edits) + nft.send_by(GUARD_INDEX)
