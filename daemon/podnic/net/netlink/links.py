"""Links: reading them, and the requests that change them."""

import errno
import fcntl
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from podnic.net.netlink import framing
from podnic.net.netlink.framing import Request, as_int, as_text, attribute, nested, text, u32
from podnic.net.netns.namespace import Namespace

NEW, _DELETE, _GET, _SET = 16, 17, 18, 19
LOOPBACK = 1

_ADDRESS, _NAME, _MTU, _LINK, _MASTER, _INFO, _NS_FD, _EXT_MASK = 1, 3, 4, 5, 10, 18, 28, 29
_LINK_NSID, _TARGET_NSID, _PERMANENT_ADDRESS = 37, 46, 54
_ALIAS, _GROUP, _MAX_MTU, _ALTNAMES = 20, 27, 51, 52
_VLAN_ID, _VLAN_PROTOCOL, _8021Q = 1, 5, b"\x81\x00"
_INFO_KIND, _INFO_DATA = 1, 2
_MACVLAN_MODE, _MACVLAN_BRIDGE, _VETH_PEER = 1, 4, 1
_TX_QUEUES, _RX_QUEUES = 31, 32
_BY_FAMILY, _INET_SETTINGS, _ARP_NOTIFY = 26, 1, 22
_UP, _RUNNING, _NO_ARP, _CARRIER = 0x1, 0x40, 0x80, 0x10000
_ETHERNET = 1
_SIOCGIFNAME = 0x8910
_HEADER = struct.Struct("=BxHiII")
_WITHOUT_STATISTICS = u32(_EXT_MASK, 1 << 3)
_ONE_QUEUE = u32(_TX_QUEUES, 1) + u32(_RX_QUEUES, 1)
"""By default a veth allocates a pair of queues for every possible CPU."""


@dataclass(frozen=True, slots=True)
class Link:
    index: int
    name: str
    mac: str
    mtu: int
    up: bool
    running: bool = False
    """It has a carrier, and the kernel has acted on that."""
    ethernet: bool = True
    kind: str = ""
    """Such as veth or macvlan. Empty for hardware."""
    permanent_mac: str = ""
    master: int = 0
    lower: int = 0
    """The index of the link that it is stacked on, or of a veth's peer."""
    lower_nsid: int | None = None
    """The namespace of `lower`, if it is another."""
    arp: bool = True
    isolated: bool = False
    """It is a macvlan link in another mode than bridge, so its siblings may not reach it."""
    vlan: int = 0
    """Its id, if it is an 802.1Q VLAN link."""
    alias: str = ""
    altnames: tuple[str, ...] = ()
    max_mtu: int = 0


def pack_mac(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


@lru_cache(maxsize=512)  # Each ADD of a device lists the node's links, and few have changed.
def parse(body: bytes) -> Link:
    _, hardware, index, flags, _ = _HEADER.unpack_from(body)
    found = framing.attributes(body, _HEADER.size)
    info = framing.attributes(found.get(_INFO, b""))
    kind = as_text(info.get(_INFO_KIND))
    macvlan = framing.attributes(info.get(_INFO_DATA, b"")) if kind == "macvlan" else {}
    vlan = framing.attributes(info.get(_INFO_DATA, b"")) if kind == "vlan" else {}
    return Link(
        index=index,
        name=as_text(found.get(_NAME)),
        mac=found.get(_ADDRESS, b"").hex(":"),
        mtu=as_int(found.get(_MTU)),
        up=bool(flags & _UP),
        running=bool(flags & _RUNNING and flags & _CARRIER),
        ethernet=hardware == _ETHERNET,
        kind=kind,
        permanent_mac=found.get(_PERMANENT_ADDRESS, b"").hex(":"),
        master=as_int(found.get(_MASTER)),
        lower=as_int(found.get(_LINK)),
        lower_nsid=as_int(found[_LINK_NSID]) if _LINK_NSID in found else None,
        arp=not flags & _NO_ARP,
        isolated=bool(macvlan) and as_int(macvlan.get(_MACVLAN_MODE)) != _MACVLAN_BRIDGE,
        vlan=_short(vlan[_VLAN_ID]) if vlan.get(_VLAN_PROTOCOL) == _8021Q else 0,
        alias=as_text(found.get(_ALIAS)),
        altnames=tuple(_texts(found.get(_ALTNAMES, b""))),
        max_mtu=as_int(found.get(_MAX_MTU)),
    )


def _short(value: bytes) -> int:
    return int(struct.unpack_from("=H", value)[0])


def _texts(listed: bytes) -> Iterator[str]:
    """Attributes that all have one type, of which `framing.attributes` would keep the last."""
    while listed:
        length = _short(listed)
        yield as_text(listed[4:length])
        listed = listed[(length + 3) & ~3 :]


def at(namespace: Namespace, index: int, nsid: int | None = None) -> Link | None:
    """With `nsid`, look in the namespace that `namespace` knows by that id."""
    return _get(namespace, _header(index) + _within(nsid))


def is_listed(namespace: Namespace, index: int) -> bool:
    return bool(name_at(namespace, index))


def name_at(namespace: Namespace, index: int) -> str:
    """Empty if there is none. Unlike netlink, this answers while the kernel is moving a link."""
    with namespace.netlink.connection("look for a link") as connection:
        try:
            return as_text(fcntl.ioctl(connection, _SIOCGIFNAME, struct.pack("16xi20x", index)))
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
            return ""


def named(namespace: Namespace, name: str) -> Link | None:
    return _get(namespace, _header() + text(_NAME, name))


def listed(namespace: Namespace, nsid: int | None = None) -> list[Link]:
    body = _header() + _WITHOUT_STATISTICS + _within(nsid)
    vanished = () if nsid is None else framing.NO_SUCH_NSID
    request = Request("list links", _GET, body, harmless=vanished)
    return [parse(each) for each in namespace.netlink.dump(request)]


def extra_macs(namespace: Namespace, link: Link) -> list[str]:
    """The other unicast MACs that the link receives for, such as those of its macvlan links."""
    entries = namespace.iproute.call(
        "list a link's MACs",
        lambda route: route.fdb("dump", ifindex=link.index, state=0, dump_filter=None),
        harmless=(errno.ENODEV,),
    )
    macs = (each.get("lladdr") for each in entries)
    return [mac for mac in macs if not pack_mac(mac)[0] & 1 and mac != link.mac]


def change(
    index: int, *, name: str = "", mac: str = "", mtu: int | None = None, up: bool | None = None
) -> Request:
    state = "" if up is None else "up" if up else "down"
    requested = {"name": name, "MAC": mac, "MTU": mtu, "state": state}
    action = "set the link's " + ", ".join(f"{k} to {v}" for k, v in requested.items() if v)
    return Request(action, _SET, _header(index, up) + _settings(name, mac, mtu))


def reset_arpless(index: int, *, mac: str, mtu: int) -> Request:
    """Make an end of a veth what `create_arpless_veth` made it."""
    body = _HEADER.pack(0, 0, index, _NO_ARP, _NO_ARP) + _settings("", mac, mtu) + u32(_MASTER, 0)
    return Request("reset the link", _SET, body)


def put_in_group(index: int, group: int) -> Request:
    return Request("set the link's group", _SET, _header(index) + u32(_GROUP, group))


def raise_with_arp_notify(index: int) -> Request:
    """Spares a write below /proc/sys/net, whose lookups get slower with every namespace."""
    ipv4 = nested(socket.AF_INET, nested(_INET_SETTINGS, u32(_ARP_NOTIFY, 1)))
    header = _HEADER.pack(0, 0, index, _UP, _UP | _NO_ARP)  # A NIC's last pod may have left it set.
    return change(index, up=True)._replace(body=header + nested(_BY_FAMILY, ipv4))


def delete(index: int, nsid: int | None = None) -> Request:
    body = _header(index) + _within(nsid)
    return Request("delete the link", _DELETE, body, harmless=(errno.ENODEV,))


def create_macvlan(
    parent: Link, inside: Namespace, *, index: int, name: str, mac: str, mtu: int | None
) -> Request:
    mode = nested(_INFO_DATA, u32(_MACVLAN_MODE, _MACVLAN_BRIDGE))
    body = _header(index) + _settings(name, mac, mtu) + u32(_NS_FD, inside.fd)
    body += u32(_LINK, parent.index) + nested(_INFO, text(_INFO_KIND, "macvlan"), mode)
    action = f"create macvlan link {name} on {parent.name}"
    return Request(action, NEW, body, framing.CREATE | framing.EXCLUSIVE)


def create_arpless_veth(
    peer_namespace: Namespace,
    *,
    index: int,
    name: str,
    peer_name: str,
    mac: str,
    mtu: int,
    peer_index: int = 0,
) -> Request:
    """A link without ARP addresses its frames to its own MAC, so both ends get the same one."""
    peer = _HEADER.pack(0, 0, peer_index, _NO_ARP, _NO_ARP)
    peer += _settings(peer_name, mac, mtu) + _ONE_QUEUE
    data = nested(_INFO_DATA, attribute(_VETH_PEER, peer + u32(_NS_FD, peer_namespace.fd)))
    body = _HEADER.pack(0, 0, index, _NO_ARP, _NO_ARP) + _settings(name, mac, mtu) + _ONE_QUEUE
    body += nested(_INFO, text(_INFO_KIND, "veth"), data)
    action = f"create veth pair {name} and {peer_name}"
    return Request(action, NEW, body, framing.CREATE | framing.EXCLUSIVE)


def create_veth(
    peer_namespace: Namespace, *, name: str, mac: str, mtu: int, peer: Link, index: int = 0
) -> Request:
    """`peer` gives the other end's index, name and MAC. By default this end has the next index."""
    other = _header(peer.index) + _settings(peer.name, peer.mac, mtu) + _ONE_QUEUE
    data = nested(_INFO_DATA, attribute(_VETH_PEER, other + u32(_NS_FD, peer_namespace.fd)))
    body = _header(index or peer.index + 1) + _settings(name, mac, mtu) + _ONE_QUEUE
    body += nested(_INFO, text(_INFO_KIND, "veth"), data)
    action = f"create veth pair {name} and {peer.name}"
    return Request(action, NEW, body, framing.CREATE | framing.EXCLUSIVE)


def _get(namespace: Namespace, selector: bytes) -> Link | None:
    absent = (errno.ENODEV, errno.ERANGE)  # ERANGE: no link can have so long a name.
    request = Request("read a link", _GET, selector + _WITHOUT_STATISTICS, harmless=absent)
    body = namespace.netlink.get(request)
    return parse(body) if body else None


def _header(index: int = 0, up: bool | None = None) -> bytes:
    return _HEADER.pack(0, 0, index, _UP if up else 0, 0 if up is None else _UP)


def _within(nsid: int | None) -> bytes:
    return b"" if nsid is None else u32(_TARGET_NSID, nsid)


def _settings(name: str, mac: str, mtu: int | None) -> bytes:
    return (
        (text(_NAME, name) if name else b"")
        + (attribute(_ADDRESS, pack_mac(mac)) if mac else b"")
        + (u32(_MTU, mtu) if mtu else b"")
    )
