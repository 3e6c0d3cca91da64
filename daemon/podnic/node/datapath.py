"""Comparing a finished attachment with what the kernel has."""

from podnic.model.attachment import Attachment
from podnic.net import interfaces
from podnic.net.netlink import addresses
from podnic.net.netns.sandbox import Sandbox
from podnic.node.context import Context


def kernel_faults(context: Context, record: Attachment, sandbox: Sandbox) -> list[str]:
    if record.nic is None or record.config is None:
        present = {address.ip for address in addresses.listed(sandbox)}
        return [
            f"address {ip} is not in the sandbox" for ip in record.claim.ips if ip not in present
        ]
    faults = interfaces.verify(sandbox, record.nic.index, record.config)
    if record.has_service_path:
        faults += context.service_path.verify(sandbox, record.nic.index, record.config)
        has_ipv6 = any(":" in cidr for cidr in record.config.host_cidrs)
        if has_ipv6 and context.host.read_sysctl("ipv6/conf/all/forwarding") == "0":
            faults.append("the node's sysctl net.ipv6.conf.all.forwarding is not 1")
    return faults


def is_using(record: Attachment, sandbox: Sandbox) -> bool:
    """Whether the sandbox has an address of the claim, or lost it only to an expired lease."""
    if record.nic and record.lease_seconds and (link := sandbox.link_at(record.nic.index)):
        return link.up
    return any(address.ip in record.claim.ips for address in addresses.listed(sandbox))


def changes_to_link(record: Attachment, sandbox: Sandbox, mac: object, mtu: object) -> list[str]:
    """How the link differs from this MAC and MTU. An empty one is not compared."""
    link = sandbox.link_at(record.nic.index) if record.nic else None
    pairs = (("MAC", link.mac, mac), ("MTU", link.mtu, mtu)) if link else ()
    return [
        f"interface {record.interface} has {what} {found}, not {wanted}"
        for what, found, wanted in pairs
        if wanted and str(found) != str(wanted).lower()
    ]
