"""Finds the sandbox of a pod that podnic did not set up."""

from collections.abc import Iterator

from podnic.model.errors import InvalidNamespace
from podnic.model.sandbox import SandboxID
from podnic.model.values import IP
from podnic.net import addresses, interfaces, namespace_paths
from podnic.net.sandbox import Host, Link, Sandbox


def find_by_address(host: Host, address: str | IP) -> tuple[SandboxID, Link] | None:
    """None proves nothing: only namespaces that are mounted or have a process here are seen."""
    (ip,) = interfaces.ips_of([address])
    for sandbox in _sandboxes(host):
        with sandbox:
            for each in addresses.listed(sandbox):
                if each.ip == ip and (link := sandbox.link_at(each.index)):
                    return sandbox.id, link
    return None


def _sandboxes(host: Host) -> Iterator[Sandbox]:
    for path in namespace_paths.visible():
        try:
            sandbox = host.open_sandbox(path)
        except InvalidNamespace:
            continue  # The node's own, or it has just gone.
        yield sandbox
