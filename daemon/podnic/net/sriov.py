"""SR-IOV: which PCI functions belong together, and what a physical one says of a virtual one."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from podnic.model.sandbox import VFSettings
from podnic.net import ethtool
from podnic.net.netlink import links
from podnic.net.netlink.links import Link
from podnic.net.netns.namespace import Namespace

_DEVICES = Path("/sys/bus/pci/devices")
_WITH_VFS = 1
_NO_MAC = "00:00:00:00:00:00"
_UNSUPPORTED = 2**32 - 1


def count_vfs(pci_address: str) -> int:
    with suppress(OSError):
        return int((_DEVICES / pci_address / "sriov_numvfs").read_text())
    return 0


def is_vf(pci_address: str) -> bool:
    return bool(pci_address) and (_DEVICES / pci_address / "physfn").exists()


def read(host: Namespace, pci_address: str) -> VFSettings | None:
    """None unless this is a virtual function, and its physical one is a link of the node."""
    if (place := _locate(host, pci_address)) is None:
        return None
    pf, number = place
    (reply,) = host.iproute.call(
        f"read VF {number} of {pf.name}",
        lambda route: route.link("get", index=pf.index, ext_mask=_WITH_VFS),
    )
    listed = reply.get_attr("IFLA_VFINFO_LIST")
    for vf in listed.get_attrs("IFLA_VF_INFO") if listed else ():
        if (mac := vf.get_attr("IFLA_VF_MAC"))["vf"] == number:
            vlan = vf.get_attr("IFLA_VF_VLAN")
            return VFSettings(
                mac=mac["mac"],
                vlan=vlan["vlan"],
                qos=vlan["qos"],
                trust=_flag(vf.get_attr("IFLA_VF_TRUST")["trust"]),
                spoof_check=_flag(vf.get_attr("IFLA_VF_SPOOFCHK")["spoofchk"]),
            )
    return None


def administrative_mac(host: Namespace, pci_address: str) -> str:
    """The MAC that the physical function gives this one, if any. It takes no other."""
    settings = read(host, pci_address)
    return settings.mac if settings and settings.mac and settings.mac != _NO_MAC else ""


def write(host: Namespace, pci_address: str, wanted: VFSettings) -> None:
    """Change what is set in `wanted` and differs. Nothing, if the physical function is gone."""
    place, present = _locate(host, pci_address), read(host, pci_address)
    if place is None or present is None:
        return
    pf, number = place
    attributes: dict[str, tuple[str, dict[str, Any]]] = {
        "vlan": ("IFLA_VF_VLAN", {"vlan": wanted.vlan, "qos": wanted.qos or 0}),
        "trust": ("IFLA_VF_TRUST", {"trust": wanted.trust}),
        "spoof_check": ("IFLA_VF_SPOOFCHK", {"spoofchk": wanted.spoof_check}),
        "mac": ("IFLA_VF_MAC", {"mac": wanted.mac}),
    }
    for field, (kind, values) in attributes.items():
        if (value := getattr(wanted, field)) not in (None, getattr(present, field)):
            action = f"set {field} of VF {number} of {pf.name} to {value}"
            _set(host, action, pf, {"attrs": [(kind, {"vf": number, **values})]})


def _set(host: Namespace, action: str, pf: Link, vf: dict[str, Any]) -> None:
    listed = {"attrs": [("IFLA_VF_INFO", vf)]}
    host.iproute.call(
        action, lambda route: route.link("set", index=pf.index, IFLA_VFINFO_LIST=listed)
    )


def _locate(host: Namespace, pci_address: str) -> tuple[Link, int] | None:
    if not is_vf(pci_address):
        return None
    pf = (_DEVICES / pci_address / "physfn").resolve()
    numbers = {each.resolve().name: each.name.removeprefix("virtfn") for each in pf.glob("virtfn*")}
    for link in links.listed(host):
        if not link.kind and ethtool.driver_of(host, link.name).bus_address == pf.name:
            return (link, int(numbers[pci_address])) if pci_address in numbers else None
    return None


def _flag(value: int) -> bool | None:
    return None if value == _UNSUPPORTED else bool(value)
