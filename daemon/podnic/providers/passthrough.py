"""Moving a NIC of the node into a sandbox, and giving it back as it was.

In the sandbox the link has the index that the journal names, which a workload cannot edit and
which the kernel keeps when it returns the NIC of a dead sandbox.
"""

import errno
import logging
import os
import re
from concurrent.futures import Future
from typing import Any

from podnic.model.errors import TryAgain
from podnic.model.sandbox import NIC, HostLink, InterfaceConfig
from podnic.net import ethtool
from podnic.net.background import wait_until
from podnic.net.netlink import addresses, links
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import CHOSEN_INDEXES, Host, Link, Sandbox
from podnic.providers.host_use import HostUse

log = logging.getLogger(__name__)

_VIRTUAL = "virtual:"
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_SETTINGS = {"ifname": "name", "address": "MAC", "mtu": "MTU", "state": "state"}
_RETURN_SECONDS = 3
ARRIVAL_SECONDS = 30


def describe(namespace: Namespace, link: Link) -> HostLink:
    """What to remember of a link before moving it."""
    bus = "" if link.kind else ethtool.driver_of(namespace, link.name).bus_address
    # A virtual link has only its index, which the node does not reuse.
    hardware = f"{bus}/{link.permanent_mac}" if bus or link.permanent_mac else ""
    return HostLink(
        identity=hardware or f"{_VIRTUAL}{link.index}",
        name=link.name,
        mac=link.mac,
        mtu=link.mtu,
        index=link.index,
        up=link.up,
        pci_address=bus if _PCI_ADDRESS.fullmatch(bus) else "",
    )


def strip(host: Host, nic: HostLink) -> None:
    """Take a NIC that has addresses down, and remove them."""
    if addresses.listed(host, nic.index):
        host.iproute.call(
            f"take the addresses off NIC {nic.name}",
            lambda route: [
                *route.link("set", index=nic.index, state="down"),
                *route.flush_addr(index=nic.index),
            ],
            harmless=(errno.EADDRNOTAVAIL,),  # Secondary addresses go with their primary.
        )


def move_in(host: Host, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
    """Leave the link down in the sandbox. After a failure, `move_out` undoes what was done."""
    assert nic.host
    link = links.at(host, nic.host.index)
    if link is None or describe(host, link).identity != nic.host.identity:
        raise TryAgain(f"NIC {nic.host.name} has left this node since it was chosen")
    if use := HostUse(host).of(link):
        raise TryAgain(f"NIC {link.name} is in use by the node: it {use}")
    place = {"net_ns_fd": sandbox.fd, "new_ifindex": nic.index, "ifname": config.name}
    # One request, so that no socket has to be opened in the sandbox.
    _set(host, link, **place, **_differences(link, config.mac, config.mtu))


def move_out(host: Host, nic: NIC, sandbox: Sandbox | None) -> Future[None] | None:
    """Give the NIC back from wherever it is (None: the sandbox is dead). Idempotent.

    Returns its arrival on the node, if it has left the sandbox and may still be on its way.
    """
    if nic.host and sandbox and (link := _find(sandbox, nic)):
        return _return(host, sandbox, link, nic.host)
    if nic.host:
        _restore_on_node(host, nic, nic.host, sandbox_died=sandbox is None)
    return None


def _restore_on_node(host: Host, nic: NIC, original: HostLink, *, sandbox_died: bool) -> None:
    if sandbox_died and not original.identity.startswith(_VIRTUAL):
        # The kernel returns hardware a moment after the namespace dies, and destroys the rest.
        wait_until(lambda: _find(host, nic), _RETURN_SECONDS)
    link = _find(host, nic)
    if link and link.index != original.index and not HostUse(host).of(link):
        _reset(host, link, original)
        _set(host, link, ifname=_free_name(host, link, original), state=_state(original))


def _find(namespace: Namespace, nic: NIC) -> Link | None:
    assert nic.host
    # An adopted pod's link has an ordinary index, which means another link on the node.
    is_ours = isinstance(namespace, Sandbox) or nic.index in CHOSEN_INDEXES
    if is_ours and (link := links.at(namespace, nic.index)):
        return link
    if nic.host.identity.startswith(_VIRTUAL):
        return None
    # A driver reset makes a new link. One with another chosen index is a later pod's.
    for each in links.listed(namespace):
        is_free = each.index == nic.host.index or each.index not in CHOSEN_INDEXES
        if is_free and not each.kind and describe(namespace, each).identity == nic.host.identity:
            return each
    return None


def _return(host: Host, sandbox: Sandbox, link: Link, original: HostLink) -> Future[None]:
    """Restore first and move last, so that the node and its udev never see the pod's settings."""
    _reset(sandbox, link, original)
    name = _free_name(host, None, original)
    if not sandbox.link_named(name):
        _set(sandbox, link, ifname=name)
    index = 0 if links.at(host, original.index) else original.index  # 0 keeps its index if it can.
    place = {"net_ns_fd": host.fd, "new_ifindex": index, "ifname": name, "state": _state(original)}
    return sandbox.send_off(link.index, lambda: _set(sandbox, link, **place))


def _reset(namespace: Namespace, link: Link, original: HostLink) -> None:
    if link.up:
        _set(namespace, link, state="down")
    if settings := _differences(link, original.mac, original.mtu):
        _set(namespace, link, **settings)


def _differences(link: Link, mac: str, mtu: int | None) -> dict[str, Any]:
    """Ask only for what differs: some virtual functions refuse any MAC, even their own."""
    pairs = {"address": (mac, link.mac), "mtu": (mtu, link.mtu)}
    return {key: wanted for key, (wanted, present) in pairs.items() if wanted and wanted != present}


def _state(original: HostLink) -> str:
    return "up" if original.up else "down"


def _set(namespace: Namespace, link: Link, **settings: Any) -> None:
    verb = "move" if "net_ns_fd" in settings else "change"
    shown = (f"{word} {settings[key]}" for key, word in _SETTINGS.items() if key in settings)
    action = f"{verb} NIC {link.name} ({', '.join(shown)})"
    if "ifname" in settings:
        settings["ifname"] = os.fsencode(settings["ifname"])  # It need not be UTF-8.
    namespace.iproute.call(action, lambda route: route.link("set", index=link.index, **settings))


def _free_name(host: Host, link: Link | None, original: HostLink) -> str:
    holder = links.named(host, original.name)
    if holder is None or (link and holder.index == link.index):
        return original.name
    name = f"dev{original.index}"
    log.warning("another link is now named %s, so the NIC returns as %s", original.name, name)
    return name
