"""What macvlan and ipvlan share: a link for each pod, on a parent link of the node or its VLAN."""

import errno
import logging
import re
import threading
from abc import abstractmethod
from contextlib import nullcontext

from podnic.model.attachment import Attachment
from podnic.model.errors import InvalidRequest, MTUTooLarge, TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.vxnet import Stacked, VxNet
from podnic.model.sandbox import NIC, InterfaceConfig
from podnic.net import interfaces
from podnic.net.netlink import links
from podnic.net.netlink.framing import KernelError
from podnic.net.netns.sandbox import Host, Link, Sandbox
from podnic.providers.host_use import HostUse
from podnic.providers.protocol import Provider

log = logging.getLogger(__name__)

_OUR_VLAN = re.compile(r"podnic\d+\.\d+")
"""The name marks a VLAN link as podnic's, so no crash or lost journal can make it forget one."""
_vlans = threading.Lock()
"""Removing a VLAN link removes the pods' links on it, so none may be made meanwhile."""


class StackedProvider(Provider):
    """The parent is looked up each time, so it may be re-created."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._may_have_vlans = True

    @abstractmethod
    def create(self, lower: Link, index: int, sandbox: Sandbox, config: InterfaceConfig) -> None:
        """Make the pod's link."""

    def survey(self, vxnet: VxNet) -> Reach:
        parent, vlan = self._parent(vxnet), _spec(vxnet).vlan
        if vlan:
            self._vlan_on(parent, vxnet)
        elif parent.vlan and parent.lower_nsid is None:  # Another VxNet may call it by its number.
            parent, vlan = links.at(self._host, parent.lower) or parent, parent.vlan
        name = f"{parent.name}.{vlan}" if vlan else parent.name
        return Reach(name=vxnet.name, link="" if name == _spec(vxnet).uplink else name)

    def describe(self, vxnet: VxNet, reach: Reach) -> str:
        return f"parent {reach.link or _spec(vxnet).uplink} is there"

    def tidy(self) -> None:
        """Remove the VLAN links that podnic made, and that nothing uses any more."""
        if not self._may_have_vlans:
            return
        with _vlans:
            use = HostUse(self._host)
            ours = [link for link in use.all_links if link.vlan and _is_ours(link)]
            self._may_have_vlans = bool(ours)
            for link in ours:
                if not (use.is_lower_in_sandbox(link) or use.of(link)):
                    log.info("removing VLAN link %s, which no pod uses", link.name)
                    self._host.delete_link(link.index)

    def close(self) -> None:
        self._host.background.drain()

    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> NIC:
        if device_id:
            raise InvalidRequest(
                f"deviceID {device_id} names a device, but VxNet {vxnet.name} gives "
                f"{vxnet.provider} links",
                fix="use a pool on a VxNet with spec.device",
            )
        return NIC(provider=vxnet.provider, index=index)

    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        lower, has_vlan = self._parent(vxnet), _spec(vxnet).vlan
        with _vlans if has_vlan else nullcontext():
            try:
                lower = self._ensure_vlan(lower, vxnet) if has_vlan else lower
                _check_mtu("the call's MTU", config.mtu, lower)
                self.create(lower, nic.index, sandbox, config)
            except KernelError as error:
                if refusal := _explain(error, lower, vxnet):
                    raise refusal from error
                raise

    def has_lost_link(self, record: Attachment, sandbox: Sandbox) -> bool:
        """Only if its parent has gone. A pod may remove or hide its own link on purpose."""
        is_missing = record.lower and not sandbox.link_at(record.own_link[0])
        return bool(is_missing) and not links.at(self._host, record.lower)

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        assert record.nic
        interfaces.silence(sandbox, record.nic.index, discard=True)

    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        if sandbox:
            sandbox.delete_link(nic.index)

    def _parent(self, vxnet: VxNet) -> Link:
        spec = _spec(vxnet)
        field = f"spec.{vxnet.provider}.parent{'s' if spec.parents else ''} of VxNet {vxnet.name}"
        parent = next(filter(None, (links.named(self._host, name) for name in spec.names)), None)
        if parent is None:
            names = " or ".join(spec.names)
            raise TryAgain(f"this node has no link {names}", fix=f"create it, or correct {field}")
        if not parent.ethernet:
            raise InvalidRequest(f"{parent.name} is not an Ethernet link", fix=f"correct {field}")
        if not parent.up:
            raise TryAgain(f"link {parent.name} ({field}) is down on this node", fix="set it up")
        _check_mtu(f"spec.mtu of VxNet {vxnet.name}", vxnet.spec.mtu, parent)
        return parent

    def _vlan_on(self, parent: Link, vxnet: VxNet) -> Link | None:
        wanted = parent.index, None, _spec(vxnet).vlan
        for link in links.listed(self._host):
            if (link.lower, link.lower_nsid, link.vlan) == wanted:
                if not _is_ours(link):
                    _check_mtu(f"spec.mtu of VxNet {vxnet.name}", vxnet.spec.mtu, link)
                    if not link.up:
                        raise TryAgain(f"VLAN link {link.name} is down", fix="set it up")
                return link
        return None

    def _ensure_vlan(self, parent: Link, vxnet: VxNet) -> Link:
        host, vlan = self._host, _spec(vxnet).vlan
        self._may_have_vlans = True
        if (link := self._vlan_on(parent, vxnet)) is None:
            # The host's network managers already leave links alone whose name starts so.
            name = f"podnic{parent.index % 10_000}.{vlan}"
            made = {"ifname": name, "link": parent.index, "vlan_id": vlan}
            host.iproute.call(
                f"create VLAN {vlan} on {parent.name}",
                lambda route: route.link("add", kind="vlan", **made),
            )
            if (link := self._vlan_on(parent, vxnet)) is None:
                raise TryAgain(f"VLAN link {name} was removed as soon as it was made")
        if _is_ours(link) and (not link.up or link.mtu != parent.mtu):
            host.write_sysctls({f"ipv6/conf/{link.name}/disable_ipv6": 1})
            host.iproute.call(
                f"raise VLAN link {link.name}",
                lambda route: route.link("set", index=link.index, mtu=parent.mtu, state="up"),
            )
        return interfaces.require(host, link.index)


def _spec(vxnet: VxNet) -> Stacked:
    spec = vxnet.provider_spec
    assert isinstance(spec, Stacked)
    return spec


def _is_ours(link: Link) -> bool:
    return _OUR_VLAN.fullmatch(link.name) is not None


def _check_mtu(what: str, mtu: int | None, lower: Link) -> None:
    if mtu and mtu > lower.mtu:
        raise MTUTooLarge(
            f"{what} is {mtu}, but {lower.name} has MTU {lower.mtu}",
            fix="lower the one or raise the other",
        )


def _explain(error: KernelError, lower: Link, vxnet: VxNet) -> InvalidRequest | None:
    kind = vxnet.provider
    if error.errno == errno.EBUSY and lower.master:
        return InvalidRequest(
            f"{lower.name} is a port of a bridge or bond",
            fix=f"set spec.{kind}.parent of VxNet {vxnet.name} to that bridge or bond",
        )
    if error.errno == errno.EBUSY:
        return InvalidRequest(
            f"{lower.name} cannot carry macvlan and ipvlan links at once",
            fix=f"give VxNet {vxnet.name} another parent or VLAN",
        )
    if error.errno == errno.EOPNOTSUPP:
        module = "8021q" if _spec(vxnet).vlan and not lower.vlan else kind
        return InvalidRequest(str(error), fix=f"give this node's kernel the module {module}")
    return None
