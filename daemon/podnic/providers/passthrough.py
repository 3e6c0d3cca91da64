"""Moving a NIC of the node into a sandbox, and giving it back as it was.

In the sandbox the link has the index that the journal names, which a workload cannot edit and
which the kernel keeps when it returns the NIC of a dead sandbox.
"""

import errno
import logging
import os
import re
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from podnic.model.errors import TryAgain
from podnic.model.sandbox import NIC, HostLink, InterfaceConfig, VFSettings
from podnic.net import ethtool, interfaces, sriov
from podnic.net.background import wait_until
from podnic.net.netlink import addresses, links
from podnic.net.netlink.framing import KernelError
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import CHOSEN_INDEXES, Host, Link, Sandbox
from podnic.providers.host_use import HostUse
from podnic.providers.protocol import UnfitNIC

log = logging.getLogger(__name__)

_VIRTUAL, _VF = "virtual:", "vf"
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_SETTINGS = {"ifname": "name", "address": "MAC", "mtu": "MTU", "state": "state"}
_MAC_REFUSALS = (errno.EADDRNOTAVAIL, errno.EOPNOTSUPP, errno.EPERM, errno.EACCES)
_FORMER_NAME = "podnic-"
"""Before its own name, in the alias of a NIC that found that name taken when it came back."""
_RETURN_SECONDS = 3
_MAC_SECONDS = 1
ARRIVAL_SECONDS = 30


def own_name(link: Link) -> str:
    """The name that a VxNet's `match` knows it by."""
    is_displaced = link.alias.startswith(_FORMER_NAME)
    return link.alias.removeprefix(_FORMER_NAME) if is_displaced else link.name


def describe(namespace: Namespace, link: Link) -> HostLink:
    """What to remember of a link before moving it."""
    bus = "" if link.kind else ethtool.driver_of(namespace, link.name).bus_address
    pci_address = bus if _PCI_ADDRESS.fullmatch(bus) else ""
    # A virtual function's permanent MAC is whichever it had at its last reset.
    port = _VF if sriov.is_vf(pci_address) else link.permanent_mac
    return HostLink(
        # A virtual link has only its index, which the node does not reuse.
        identity=f"{bus}/{port}" if bus or port else f"{_VIRTUAL}{link.index}",
        name=own_name(link),
        mac=link.mac,
        mtu=link.mtu,
        index=link.index,
        up=link.up,
        pci_address=pci_address,
        altnames=tuple(name for name in link.altnames if not name.startswith(_FORMER_NAME)),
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


def move_in(
    host: Host, nic: NIC, sandbox: Sandbox, config: InterfaceConfig, vf: VFSettings | None = None
) -> None:
    """Leave the link down in the sandbox. After a failure, `move_out` undoes what was done."""
    assert nic.host
    link = links.at(host, nic.host.index)
    if link is None or not _is_same(describe(host, link), nic.host):
        raise TryAgain(f"NIC {nic.host.name} has left this node since it was chosen")
    if use := HostUse(host).of(link):
        raise TryAgain(f"NIC {link.name} is in use by the node: it {use}")
    if vf:
        sriov.write(host, nic.host.pci_address, vf)
    # An alternative name may clash with any name in the sandbox, also with the link's new one.
    _change_altnames(host, link, "property_del", link.altnames)
    place = {"net_ns_fd": sandbox.fd, "new_ifindex": nic.index, "ifname": config.name}
    try:  # One request, so that usually no socket has to be opened in the sandbox.
        _set(host, link, **place, **_differences(link, "" if vf else config.mac, config.mtu))
        if not nic.host.pci_address:
            return
    except KernelError as error:
        if error.errno not in _MAC_REFUSALS or not (moved := sandbox.link_at(nic.index)):
            raise
        # The kernel stopped at the MAC, which comes before these.
        _set(sandbox, moved, ifname=config.name, **_differences(moved, "", config.mtu))
    # A virtual function may still show an earlier MAC than it was given, and could not send.
    mac = config.mac or sriov.administrative_mac(host, nic.host.pci_address)
    if mac and not _takes_mac(sandbox, nic.index, mac, may_reset=bool(vf)):
        raise mac_refusal(nic.host, mac)


def mac_refusal(nic: HostLink, mac: str) -> UnfitNIC:
    fix = "set spec.device.keepMAC, or have its physical function trust it"
    return UnfitNIC(f"NIC {nic.name} refuses the MAC {mac}", fix=fix)


def withdraw_mac(host: Host, original: HostLink) -> None:
    """Take a claim's MAC off the physical function, which would go on drawing its traffic."""
    if original.vf:
        sriov.write(host, original.pci_address, VFSettings(mac=original.vf.mac))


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
        if link.up:
            _set(host, link, state="down")
        _reset(host, host, link, original)
        name = _free_name(host, link, original)
        # udev may give the NIC its own name as an alternative one at any moment.
        _change_altnames(host, link, "property_del", {*link.altnames, name} - {link.name})
        _set(host, link, ifname=name, **_marks(link, name, original))
        _change_altnames(host, link, "property_add", _altnames(name, original))
    elif original.vf:
        sriov.write(host, original.pci_address, original.vf)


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
        if is_free and not each.kind and _is_same(describe(namespace, each), nic.host):
            return each
    return None


def _is_same(found: HostLink, known: HostLink) -> bool:
    """0.1.0 knew a virtual function by its permanent MAC too."""
    is_vf = found.identity == f"{known.pci_address}/{_VF}"
    return is_vf or found.identity == known.identity


def _return(host: Host, sandbox: Sandbox, link: Link, original: HostLink) -> Future[None]:
    """Restore first and move last, so that the node and its udev never see the pod's settings."""
    if link.up:
        _set(sandbox, link, state="down")
    _change_altnames(sandbox, link, "property_del", link.altnames)
    name = _free_name(host, None, original)
    if not sandbox.link_named(name):  # First, so that one that cannot be restored blocks no other.
        _set(sandbox, link, ifname=name)
    _reset(host, sandbox, link, original)
    place = {"net_ns_fd": host.fd, "ifname": name, **_marks(link, name, original)}
    if original.index and not links.at(host, original.index):
        place["new_ifindex"] = original.index

    def move() -> None:
        _set(sandbox, link, **place)
        if (altnames := _altnames(name, original)) and (back := links.named(host, name)):
            _change_altnames(host, back, "property_add", altnames)

    return sandbox.send_off(link.index, move)


def _reset(host: Host, namespace: Namespace, link: Link, original: HostLink) -> None:
    """The link is down."""
    if original.vf:
        sriov.write(host, original.pci_address, original.vf)
    if link.mtu != original.mtu:
        _set(namespace, link, mtu=original.mtu)
    given = sriov.administrative_mac(host, original.pci_address)
    # A physical function out of podnic's reach may have given it another, which is then its own.
    is_dictated = not (given or original.vf) and sriov.is_vf(original.pci_address)
    may_reset = bool(given) or is_dictated
    is_restored = _takes_mac(namespace, link.index, given or original.mac, may_reset=may_reset)
    if not (is_restored or is_dictated):
        raise UnfitNIC(
            f"NIC {original.name} refuses its own MAC {given or original.mac}",
            fix="have its physical function give it that MAC, or trust it",
        )


def _takes_mac(namespace: Namespace, index: int, mac: str, *, may_reset: bool) -> bool:
    """It is read back, since some drivers report success without waiting for their card."""

    def has_it() -> bool:
        return interfaces.require(namespace, index).mac == mac

    if (link := interfaces.require(namespace, index)).mac == mac:
        return True
    try:
        _set(namespace, link, address=mac)
    except KernelError as error:
        if error.errno not in _MAC_REFUSALS:
            raise
        if not may_reset:
            return False
        _reset_quietly(namespace, link)
    return bool(wait_until(has_it, _MAC_SECONDS))


def _reset_quietly(namespace: Namespace, link: Link) -> None:
    """A virtual function takes the MAC that it was given when it goes down. It sends nothing."""
    key = f"ipv6/conf/{link.name}/disable_ipv6"
    before = namespace.read_sysctls([key])
    namespace.write_sysctls({key: 1})
    try:
        _set(namespace, link, state="up")
    finally:
        _set(namespace, link, state="down")
        namespace.write_sysctls(before)


def _differences(link: Link, mac: str, mtu: int | None) -> dict[str, Any]:
    """Ask only for what differs: some virtual functions refuse any MAC, even their own."""
    pairs = {"address": (mac, link.mac), "mtu": (mtu, link.mtu)}
    return {key: wanted for key, (wanted, present) in pairs.items() if wanted and wanted != present}


def _marks(link: Link, name: str, original: HostLink) -> dict[str, Any]:
    """Its state, and an alias by which `match` and udev know it under another name."""
    marks = {"state": "up" if original.up else "down"}
    if name != original.name:
        return marks | {"ifalias": f"{_FORMER_NAME}{original.name}"}
    return marks | {"ifalias": ""} if link.alias.startswith(_FORMER_NAME) else marks


def _altnames(name: str, original: HostLink) -> set[str]:
    """systemd-networkd cannot match an alias, so it gets the same mark as an alternative name."""
    mark = [f"{_FORMER_NAME}{original.name}"] if name != original.name else []
    return {*original.altnames, *mark} - {name}


def _change_altnames(namespace: Namespace, link: Link, verb: str, names: Iterable[str]) -> None:
    def change(name: str) -> None:
        namespace.iproute.call(
            f"change the alternative name {name} of NIC {link.name}",
            lambda route: route.link(verb, index=link.index, altname=name),
            harmless=(errno.EEXIST, errno.ENOENT, errno.EINVAL),
        )

    for name in names:
        change(name)


def _set(namespace: Namespace, link: Link, **settings: Any) -> None:
    verb = "move" if "net_ns_fd" in settings else "change"
    shown = (f"{word} {settings[key]}" for key, word in _SETTINGS.items() if key in settings)
    action = f"{verb} NIC {link.name} ({', '.join(shown)})"
    if "ifname" in settings:
        settings["ifname"] = os.fsencode(settings["ifname"])  # It need not be UTF-8.
    namespace.iproute.call(action, lambda route: route.link("set", index=link.index, **settings))


def _free_name(host: Host, link: Link | None, original: HostLink) -> str:
    """A name is taken if another link has it, also as an alternative one."""
    index = original.index
    for name in (original.name, f"dev{index}", *(f"dev{index}x{n}" for n in range(9))):
        holder = links.named(host, name)
        if holder is None or (link and holder.index == link.index):
            if name != original.name:
                log.warning(
                    "another link is named %s, so the NIC returns as %s", original.name, name
                )
            return name
    raise TryAgain(f"the name of NIC {original.name} is taken", fix="rename the link that has it")
