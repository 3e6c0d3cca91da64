"""Gives each pod a macvlan link, in bridge mode, on a link of the node."""

import errno

from podnic.model.attachment import Attachment
from podnic.model.errors import InvalidRequest, TryAgain
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC, InterfaceConfig
from podnic.net import interfaces
from podnic.net.netlink import links
from podnic.net.netlink.framing import KernelError
from podnic.net.netns.sandbox import Host, Link, Sandbox
from podnic.providers.protocol import Provider


class MacvlanProvider(Provider):
    """Keeps no state: the parent is looked up each time, so it may be re-created."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def survey(self, vxnet: VxNet) -> Reach:
        assert vxnet.spec.macvlan
        name = self._parent(vxnet).name
        return Reach(name=vxnet.name, link="" if name == vxnet.spec.macvlan.parent else name)

    def describe(self, vxnet: VxNet, reach: Reach) -> str:
        return f"parent {vxnet.provider_spec.uplink} is there"

    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> NIC:
        if device_id:
            raise InvalidRequest(
                f"deviceID {device_id} names a device, but VxNet {vxnet.name} gives macvlan links",
                fix="use a pool on a VxNet with spec.device",
            )
        return NIC(provider="macvlan", index=index)

    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        parent = self._parent(vxnet)
        if config.mtu and config.mtu > parent.mtu:
            raise InvalidRequest(
                f"the call asks for MTU {config.mtu}, but {parent.name} has MTU {parent.mtu}",
                fix="lower the one or raise the other",
            )
        request = links.create_macvlan(
            parent, sandbox, index=nic.index, name=config.name, mac=config.mac, mtu=config.mtu
        )
        try:
            self._host.netlink.change(request)
        except KernelError as error:
            if error.errno == errno.EBUSY and parent.master:
                raise InvalidRequest(
                    f"{parent.name} is a port of a bridge or bond",
                    fix=f"set spec.macvlan.parent of VxNet {vxnet.name} to that bridge or bond",
                ) from error
            raise

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        assert record.nic
        interfaces.silence(sandbox, record.nic.index, discard=True)

    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        if sandbox:
            sandbox.delete_link(nic.index)

    def close(self) -> None:
        self._host.background.drain()

    def _parent(self, vxnet: VxNet) -> Link:
        assert vxnet.spec.macvlan
        name = vxnet.spec.macvlan.parent
        field = f"spec.macvlan.parent of VxNet {vxnet.name}"
        parent = links.named(self._host, name)
        if parent is None:
            raise TryAgain(f"this node has no link {name}", fix=f"create it, or correct {field}")
        if not parent.ethernet:
            raise InvalidRequest(f"{name} is not an Ethernet link", fix=f"correct {field}")
        if not parent.up:
            raise TryAgain(f"link {name} ({field}) is down on this node", fix="set it up")
        if vxnet.spec.mtu and vxnet.spec.mtu > parent.mtu:
            raise InvalidRequest(
                f"spec.mtu of VxNet {vxnet.name} is {vxnet.spec.mtu}, but {name} has MTU "
                f"{parent.mtu}",
                fix="lower the one or raise the other",
            )
        return parent
