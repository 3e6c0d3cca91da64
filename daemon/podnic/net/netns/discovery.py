"""Finds the sandbox of a pod that podnic did not set up."""

from collections.abc import Iterator
from contextlib import suppress

from podnic.model.errors import InvalidNamespace
from podnic.model.sandbox import SandboxID
from podnic.model.values import IP
from podnic.net import interfaces
from podnic.net.netlink import addresses, links
from podnic.net.netlink.framing import KernelError
from podnic.net.netns import namespace_paths, nsids
from podnic.net.netns.namespace import Namespace
from podnic.net.netns.sandbox import Host, Link, Sandbox


def find_by_address(host: Host, address: str | IP) -> tuple[SandboxID, Link] | None:
    """None proves nothing: a sandbox may be out of sight, or two networks may have the address."""
    (ip,) = interfaces.ips_of([address])
    found = {}
    for sandbox in _candidates(host, ip):
        with sandbox:
            if link := _link_with(sandbox, ip):
                found[sandbox.cookie] = sandbox.id, link
    return found.popitem()[1] if len(found) == 1 else None


def _candidates(host: Host, ip: IP) -> Iterator[Sandbox]:
    """First those that the node has an id for, which any with a veth to it has."""
    for nsid in nsids.listed(host):
        is_there = any(each.ip == ip for each in addresses.listed(host, nsid=nsid))
        if is_there and (sandbox := host.open_by_nsid(nsid)):
            yield sandbox
    for path in namespace_paths.visible():
        if _is_stranger_with(host, path, ip):
            with suppress(InvalidNamespace):  # It has just gone.
                yield host.open_sandbox(path)


def _is_stranger_with(host: Host, path: str, ip: IP) -> bool:
    """Whether the node has no id for this namespace, and yet it may be the pod's."""
    with suppress(OSError, KernelError):  # It has gone, or is closed to this process.
        fd = namespace_paths.open_path(path)
        if fd is None:
            return False
        with Namespace(fd) as other:
            if nsids.of(host, fd) is not None or other.cookie == host.cookie:
                return False
            link = _link_with(other, ip)
            if link and link.kind in ("macvlan", "ipvlan") and link.lower_nsid is not None:
                return link.lower_nsid == nsids.of(other, host.fd)  # Its parent must be here.
            return link is not None
    return False


def _link_with(namespace: Namespace, ip: IP) -> Link | None:
    index = next((each.index for each in addresses.listed(namespace) if each.ip == ip), 0)
    return links.at(namespace, index) if index else None
