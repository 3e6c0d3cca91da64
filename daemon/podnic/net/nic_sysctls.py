"""Sysctls that cut a pod's NIC off. A new sandbox inherits them from the node."""

from podnic.net.netns.namespace import Namespace

_STRICT, _LOOSE = 1, 2
_NO_LINK_LOCAL = 1
_OWN_ADDRESSES, _OWN_SUBNET, _NEVER = 1, 2, 8


def corrections(sandbox: Namespace, name: str, *, is_bypassed: bool) -> dict[str, int]:
    """The values to write. The kernel obeys the higher of a link's value and the one in `all`.

    With `is_bypassed`, the pod's routes may send answers over another link, and filters that
    follow those routes would drop the questions.
    """
    keys = ("arp_ignore", "arp_filter", "rp_filter") if is_bypassed else ("arp_ignore",)
    paths = {key: (f"ipv4/conf/all/{key}", f"ipv4/conf/{name}/{key}") for key in keys}
    found = sandbox.read_sysctls(path for pair in paths.values() for path in pair)
    harmful = (_OWN_SUBNET, _NEVER) if is_bypassed else (_NEVER,)
    wanted = {path: _OWN_ADDRESSES for path in paths["arp_ignore"] if found[path] in harmful}
    if is_bypassed:
        wanted |= {path: 0 for path in paths["arp_filter"] if found[path]}
        if max(found[path] for path in paths["rp_filter"]) == _STRICT:
            wanted[paths["rp_filter"][1]] = _LOOSE  # This leaves the other links strict.
    return wanted


def ipv6_corrections(sandbox: Namespace, name: str) -> dict[str, int]:
    """A pod reaches its own address over `lo`, and checks on neighbours from a link-local one."""
    harmful = {"ipv6/conf/lo/disable_ipv6": 1, f"ipv6/conf/{name}/addr_gen_mode": _NO_LINK_LOCAL}
    found = sandbox.read_sysctls(harmful)
    return {path: 0 for path, value in found.items() if value == harmful[path]}


def describe(path: str, wanted: int) -> str:
    return f"sysctl net.{path.replace('/', '.')} is not {wanted}"
