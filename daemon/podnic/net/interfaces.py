"""A pod's interface: bringing it to life, checking it, and silencing it."""

import errno
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from podnic.model import values
from podnic.model.annotations import PRIMARY_INTERFACE
from podnic.model.errors import InvalidRequest, IOFailure, TryAgain
from podnic.model.sandbox import InterfaceConfig
from podnic.model.values import IP
from podnic.net import announcements, nic_routes, nic_sysctls
from podnic.net.background import wait_until
from podnic.net.netlink import addresses, links, neighbours, routes
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.framing import KernelError
from podnic.net.netlink.links import Link
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Sandbox

_CARRIER_SECONDS = 10
_KERNEL_SECONDS = 5


def configure(
    sandbox: Sandbox, index: int, config: InterfaceConfig, lifetime: int | None = None
) -> Link:
    """On return neighbours reach the addresses, whatever they had cached. Idempotent."""
    ips, started = ips_of(config.addresses), time.monotonic()
    has_ipv6 = any(ip.version == 6 for ip in ips)
    if has_ipv6 and (mtu := require(sandbox, index).mtu) < values.MIN_IPV6_MTU:
        raise InvalidRequest(
            f"{config.name} has MTU {mtu}, and IPv6 needs {values.MIN_IPV6_MTU}",
            fix="raise the MTU of the node's link, or use only IPv4 pools",
        )
    link = bring_up(sandbox, index, ipv6=has_ipv6)
    if lifetime is not None:  # The wait for a carrier is part of it (rule 12).
        lifetime = round(lifetime - (time.monotonic() - started))
        if lifetime < 1:
            raise TryAgain(f"the lease ran out while {link.name} came up", fix="raise leaseSeconds")
    assign(sandbox, index, config, lifetime)
    announcements.announce(sandbox, link, ips)
    return link


def bring_up(sandbox: Sandbox, index: int, *, ipv6: bool) -> Link:
    """Raise the link, deaf to router advertisements, and wait until it can send."""
    name = links.name_at(sandbox, index) or require(sandbox, index).name
    settings = {f"ipv6/conf/{name}/accept_ra": 0}
    settings |= nic_sysctls.corrections(sandbox, name, is_bypassed=True)
    if ipv6:
        settings |= nic_sysctls.ipv6_corrections(sandbox, name)
        # Like arp_notify, ndisc_notify announces a MAC that a chained plugin sets later.
        for key, value in (("accept_dad", 0), ("ndisc_notify", 1), ("disable_ipv6", 0)):
            settings[f"ipv6/conf/{name}/{key}"] = value
    sandbox.write_sysctls(settings)
    if not wait_until(lambda: _raise_unless_mac_is_busy(sandbox, index), _KERNEL_SECONDS):
        raise TryAgain(
            f"another link on this node is up with MAC {require(sandbox, index).mac}",
            fix="remove that link, or give the claim another MAC",
        )
    return await_carrier(sandbox, index)


def await_carrier(namespace: Namespace, index: int) -> Link:
    link = require(namespace, index)
    if not link.running:
        if not wait_until(lambda: require(namespace, index).running, _CARRIER_SECONDS):
            raise TryAgain(
                f"{link.name} has no carrier after {_CARRIER_SECONDS} s",
                fix="check the NIC's cable and switch port, or its parent link",
            )
        link = require(namespace, index)
    if link.kind == "veth":
        _await_peer(namespace, link)
    return link


def assign(sandbox: Sandbox, index: int, config: InterfaceConfig, lifetime: int | None) -> None:
    """Add or renew the addresses and routes of a link that is up."""
    wanted = [Address.parse(index, text) for text in config.addresses]
    sandbox.netlink.change(*(addresses.add(address, lifetime) for address in wanted))
    _add_routes(sandbox, index, config)
    # Even without duplicate detection, a kernel worker has to finish an IPv6 address.
    pending = [address.ip for address in wanted if address.ip.version == 6]
    if not wait_until(lambda: all(routes.is_local(sandbox, ip) for ip in pending), _KERNEL_SECONDS):
        raise TryAgain(f"the kernel has not activated {pending[0]} on {config.name}")


def silence(sandbox: Sandbox, index: int, *, discard: bool = False) -> None:
    """Remove the link's addresses and take it down. The link may be absent.

    `discard` deletes it instead. For a macvlan link that is ten times as fast: taking one down
    waits for a grace period, under the lock that every other pod's ADD needs.
    """
    if discard:
        sandbox.delete_link(index)
    else:
        sandbox.netlink.change(*map(addresses.delete, addresses.listed(sandbox, index)))
        sandbox.netlink.change(links.change(index, up=False)._replace(harmless=(errno.ENODEV,)))


def lower(sandbox: Sandbox, index: int, mac: str) -> None:
    sandbox.netlink.change(links.change(index, up=False), links.change(index, mac=mac))


def withdraw(sandbox: Sandbox, unwanted: Iterable[str | IP]) -> None:
    """Remove addresses from whichever links have them."""
    ips = ips_of(unwanted)
    found = (address for address in addresses.listed(sandbox) if address.ip in ips)
    sandbox.netlink.change(*map(addresses.delete, found))


def verify(sandbox: Sandbox, index: int, config: InterfaceConfig) -> list[str]:
    """What keeps traffic from flowing. Chained plugins may change the MAC and the MTU."""
    link = sandbox.link_at(index)
    if link is None:
        return [f"interface {config.name} is not in the sandbox"]
    faults = list(_link_faults(link, config))
    present, routed = addresses.listed(sandbox, index), routes.listed(sandbox)
    wanted = [Address.parse(index, text) for text in config.addresses]
    faults += [f"address {each} is not on {config.name}" for each in wanted if each not in present]
    faults += nic_routes.faults(index, config, [each for each in wanted if each in present], routed)
    gateways = set(ips_of(route.gw for route in config.routes if route.gw))
    faults += [
        f"a static neighbour entry ties gateway {each.ip} to {each.mac}"
        for each in neighbours.pinned(sandbox, index)
        if each.ip in gateways
    ]
    is_bypassed = nic_routes.is_bypassed(index, routed)
    corrections = nic_sysctls.corrections(sandbox, link.name, is_bypassed=is_bypassed)
    return faults + [nic_sysctls.describe(*each) for each in corrections.items()]


def repair(sandbox: Sandbox, index: int) -> bool:
    """Undo settings that only cut the link off. True if there were any.

    Addresses, routes and the link's state stay as they are: a VPN, a virtual machine or a chained
    plugin changes those on purpose.
    """
    link = sandbox.link_at(index)
    if link is None or not link.up or not addresses.listed(sandbox, index):
        return False
    corrections = nic_sysctls.corrections(sandbox, link.name, is_bypassed=True)
    if corrections and not nic_routes.is_bypassed(index, routes.listed(sandbox)):
        corrections = nic_sysctls.corrections(sandbox, link.name, is_bypassed=False)
    sandbox.write_sysctls(corrections)
    if not link.arp:
        sandbox.netlink.change(links.raise_with_arp_notify(index))
    return bool(corrections) or not link.arp


def require(namespace: Namespace, index: int) -> Link:
    link = links.at(namespace, index)
    if link is None:
        raise IOFailure("the pod's link has vanished: its NIC or its parent link was removed")
    return link


def ips_of(texts: Iterable[str | IP]) -> list[IP]:
    """The addresses, without any prefix lengths."""
    return [values.host_of(each) if isinstance(each, str) else each for each in texts]


def _add_routes(sandbox: Sandbox, index: int, config: InterfaceConfig) -> None:
    if not config.routes:
        return
    if config.name == PRIMARY_INTERFACE:
        try:  # Hardly any pod has a route yet, and asking first would slow every ADD down.
            wanted = nic_routes.missing(index, config, ())
            sandbox.netlink.change(*map(routes.add_unless_tied, wanted))
        except KernelError as error:
            if error.errno != errno.EEXIST:
                raise
        else:
            return
    wanted = nic_routes.missing(index, config, routes.listed(sandbox))
    sandbox.netlink.change(*map(routes.add, wanted))


def _link_faults(link: Link, config: InterfaceConfig) -> Iterator[str]:
    faults = {
        f"was renamed to {link.name}": link.name != config.name,
        "is down": not link.up,
        "has no carrier: its cable or its parent link is down": link.up and not link.running,
        "has ARP turned off": not link.arp,
        "is not in macvlan's bridge mode": link.isolated,
    }
    return (f"interface {config.name} {fault}" for fault, found in faults.items() if found)


def _raise_unless_mac_is_busy(sandbox: Sandbox, index: int) -> bool:
    """A dead sandbox's macvlan link keeps its MAC until the kernel has cleared it away."""
    try:
        sandbox.netlink.change(links.raise_with_arp_notify(index))
    except KernelError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True


def _await_peer(namespace: Namespace, veth: Link) -> None:
    """The other end drops frames until the kernel has acted on its carrier too."""

    def is_ready() -> bool:
        peer = links.at(namespace, veth.lower, veth.lower_nsid)
        return peer is None or peer.running

    with suppress(KernelError):  # It may be in a namespace that is closed to this process.
        wait_until(is_ready, _KERNEL_SECONDS)
