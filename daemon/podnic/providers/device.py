"""Moves one of the node's own NICs into each pod."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from podnic.model.attachment import Attachment
from podnic.model.errors import InvalidRequest, MTUTooLarge, TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.vxnet import DeviceMatch, VxNet
from podnic.model.sandbox import NIC, HostLink, InterfaceConfig, VFSettings
from podnic.net import ethtool, interfaces, sriov
from podnic.net.netns.sandbox import Host, Link, Sandbox
from podnic.providers import passthrough
from podnic.providers.host_use import HostUse
from podnic.providers.protocol import DeviceState, Provider, UnfitNIC

log = logging.getLogger(__name__)

SHUN_SECONDS = 10.0
"""A NIC that refused a MAC is passed over for this long, and after that tried last."""


@dataclass(frozen=True)
class _Reservation:
    device: HostLink
    driver: str | None
    """None after a restart: the NIC is in a sandbox by then."""


def matches(match: DeviceMatch, device: HostLink, driver: str | None) -> bool:
    """A driver of None is unknown, and matches any pattern."""
    mac_pattern = match.mac and match.mac.lower().replace("-", ":")
    pci_pattern = match.pci_address and match.pci_address.lower()
    pairs = (
        (match.name, device.name),
        (match.driver, driver),
        (pci_pattern, device.pci_address),
        (mac_pattern, device.mac),
    )
    return all(
        bool(value) and fnmatchcase(value, pattern)
        for pattern, value in pairs
        if pattern and value is not None
    )


class DeviceProvider(Provider):
    COUNTS_NICS = True

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()
        """Never held over a kernel call: those queue behind every NIC that is being moved."""
        self._reservations: dict[int, _Reservation] = {}
        """By the index that the NIC has, or will have, in its sandbox."""
        self._arrivals: set[Future[None]] = set()
        """Of NICs that have left their sandbox, and are free once the kernel has delivered them."""
        self._refusals: dict[str, tuple[float, UnfitNIC]] = {}
        """By identity: when each NIC last refused a claim's MAC."""

    def devices(self, vxnet: VxNet) -> list[DeviceState]:
        reserved, use = self._reserved(), HostUse(self._host)
        states = [
            _state(each.device, "reserved", "a pod has it")
            for each in reserved.values()
            if matches(_match_of(vxnet), each.device, each.driver)
        ]
        for link, device in self._matching(vxnet, use, reserved):
            reason = use.of(link) or self._unfitness(vxnet, link, device)
            states.append(_state(device, "host" if reason else "free", reason))
        return sorted(states, key=lambda each: each.name)

    def survey(self, vxnet: VxNet) -> Reach:
        states = self.devices(vxnet)
        if all(each.state == "host" for each in states):
            mtu = vxnet.spec.mtu
            too_small = states and all(each.detail == _too_small(mtu) for each in states)
            raise (MTUTooLarge if too_small else TryAgain)(_shortage(vxnet, states))
        return Reach(name=vxnet.name, freeNICs=sum(each.state == "free" for each in states))

    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> NIC:
        wanted = device_id.strip().lower()
        reserved, use = self._reserved(), HostUse(self._host)
        matching, refusals = self._matching(vxnet, use, reserved), []
        if self._refusals:
            matching = iter(sorted(matching, key=lambda each: each[1].identity in self._refusals))
        for link, device in matching:
            if wanted not in ("", device.pci_address) or self._unfitness(vxnet, link, device):
                continue
            if refusal := self._refusal(vxnet, device):
                refusals.append(refusal)
                continue
            device = device.replace(vf=self._settings_to_restore(vxnet, device))
            if self._set_aside(link, device, index, use):
                return NIC(provider="device", index=index, host=device)
        if refusals:
            raise TryAgain(f"{', '.join(refusals[:5])}, and no other is free")
        states = [each for each in self.devices(vxnet) if wanted in ("", each.pci_address)]
        if wanted and not states:
            raise InvalidRequest(
                f"deviceID {device_id!r} is not the PCI address of a NIC on this node that "
                f"matches spec.device.match of VxNet {vxnet.name}",
                fix="make the device plugin's selector agree",
            )
        raise TryAgain(_shortage(vxnet, states))

    def keep(self, nic: NIC) -> None:
        if nic.host:
            with self._lock:
                self._reservations.setdefault(nic.index, _Reservation(nic.host, None))

    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        assert nic.host
        assert vxnet.spec.device
        asked = vxnet.spec.device.vf.to_wire() if vxnet.spec.device.vf else {}
        vf = (
            VFSettings.model_validate({**asked, "mac": config.mac or None}) if nic.host.vf else None
        )
        try:
            passthrough.move_in(self._host, nic, sandbox, config, vf)
        except UnfitNIC as refusal:
            self._refusals[nic.host.identity] = time.monotonic(), refusal
            raise

    def configure(self, record: Attachment, sandbox: Sandbox, lifetime: int | None) -> Link:
        """A driver may seem to take a MAC, and go back to its own when the link comes up."""
        link, mac = (
            interfaces.configure(sandbox, *record.own_link, lifetime),
            record.own_link[1].mac,
        )
        assert record.nic
        assert record.nic.host
        if mac and link.mac != mac:
            refusal = passthrough.mac_refusal(record.nic.host, mac)
            self._refusals[record.nic.host.identity] = time.monotonic(), refusal
            raise refusal
        self._refusals.pop(record.nic.host.identity, None)
        return link

    def withdraw(self, nic: NIC) -> None:
        if nic.host:
            passthrough.withdraw_mac(self._host, nic.host)

    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        arrival = passthrough.move_out(self._host, nic, sandbox)
        with self._lock:
            self._arrivals |= {arrival} if arrival else set()
            self._reservations.pop(nic.index, None)
        if arrival:
            arrival.add_done_callback(self._on_arrival)

    def close(self) -> None:
        self._host.background.drain()

    def _unfitness(self, vxnet: VxNet, link: Link, device: HostLink) -> str:
        """Why the NIC cannot serve this VxNet. Completes "it ...", or is empty."""
        assert vxnet.spec.device
        if 0 < link.max_mtu < (vxnet.spec.mtu or 0):
            return _too_small(vxnet.spec.mtu)
        if vxnet.spec.device.vf and not sriov.read(self._host, device.pci_address):
            return "is not a virtual function of a link of this node, which spec.device.vf needs"
        return ""

    def _refusal(self, vxnet: VxNet, device: HostLink) -> str:
        assert vxnet.spec.device
        at, refusal = self._refusals.get(device.identity, (0.0, None))
        if refusal and not vxnet.spec.device.keep_mac and time.monotonic() < at + SHUN_SECONDS:
            return f"NIC {device.name} refuses a claim's MAC ({refusal.fix})"
        return ""

    def _settings_to_restore(self, vxnet: VxNet, device: HostLink) -> VFSettings | None:
        """Only those that podnic will change, so that an operator's own edits last."""
        spec, found = vxnet.spec.device, sriov.read(self._host, device.pci_address)
        if spec is None or found is None:
            return None
        changed = spec.vf.model_dump(exclude_none=True).keys() if spec.vf else set()
        fields = {*changed, *["qos"] * ("vlan" in changed), *["mac"] * (not spec.keep_mac)}
        return VFSettings.model_validate(found.model_dump(include=fields))

    def _on_arrival(self, arrival: Future[None]) -> None:
        if error := arrival.exception():
            log.warning("a NIC is back on the node, but not wholly restored: %s", error)
        with self._lock:
            self._arrivals.discard(arrival)

    def _reserved(self) -> dict[int, _Reservation]:
        """Take this before listing the links, or a NIC that was listed half restored looks free."""
        with self._lock:
            reserved, on_their_way = dict(self._reservations), set(self._arrivals)
        wait(on_their_way, passthrough.ARRIVAL_SECONDS)
        return reserved

    def _set_aside(self, link: Link, device: HostLink, index: int, use: HostUse) -> bool:
        """Reserve first and look afterwards, or concurrent ADDs would all look at the same NIC."""
        with self._lock:
            if device.identity in _identities(self._reservations):
                return False
            self._reservations[index] = _Reservation(device, None)
        kept = None
        try:
            if not use.of(link):
                kept = _Reservation(device, ethtool.driver_of(self._host, link.name).name)
        finally:
            with self._lock:
                del self._reservations[index]
                self._reservations |= {index: kept} if kept else {}
        return kept is not None

    def _matching(
        self, vxnet: VxNet, use: HostUse, reserved: Mapping[int, _Reservation]
    ) -> Iterator[tuple[Link, HostLink]]:
        match, taken = _match_of(vxnet), _identities(reserved)
        for link in use.all_links:
            # A link at a reserved index came back from a dead sandbox, and awaits `unplug`.
            name = passthrough.own_name(link)
            if link.index in reserved or not fnmatchcase(name, match.name or "*"):
                continue
            device = passthrough.describe(self._host, link)
            driver = ethtool.driver_of(self._host, link.name).name if match.driver else None
            if device.identity not in taken and matches(match, device, driver):
                yield link, device


def _too_small(mtu: int | None) -> str:
    return f"cannot have spec.mtu {mtu}"


def _identities(reserved: Mapping[int, _Reservation]) -> set[str]:
    return {each.device.identity for each in reserved.values()}


def _match_of(vxnet: VxNet) -> DeviceMatch:
    assert vxnet.spec.device
    return vxnet.spec.device.match


def _state(device: HostLink, state: Literal["free", "reserved", "host"], why: str) -> DeviceState:
    return DeviceState(device.name, device.mac, device.pci_address, state, why)


def _shortage(vxnet: VxNet, states: list[DeviceState]) -> str:
    field = f"spec.device.match of VxNet {vxnet.name}"
    if not states:
        return f"no NIC on this node matches {field}; correct it, or set the VxNet's nodeSelector"
    in_pods = sum(each.state == "reserved" for each in states)
    reasons = [f"{each.name} {each.detail}" for each in states if each.state == "host"][:5]
    summary = "; ".join([f"pods have {in_pods}", *reasons])
    return f"no NIC that matches {field} is free on this node ({summary}); free or add one"
