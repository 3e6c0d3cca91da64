"""podnic as another plugin's IPAM: that plugin makes the link, and adds the addresses."""

from collections.abc import Sequence

from podnic.ipam.selection.plans import Option
from podnic.model.attachment import Attachment
from podnic.model.errors import InvalidRequest
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import Reach
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC, InterfaceConfig
from podnic.model.values import IP
from podnic.net import announcements, interfaces
from podnic.net.netlink import addresses
from podnic.net.netns.sandbox import Host, Sandbox
from podnic.net.probe import Answer, probe
from podnic.providers.protocol import Provider


class DelegatedProvider(Provider):
    MAKES_LINK = False

    def __init__(self, host: Host) -> None:
        self._host = host

    def survey(self, vxnet: VxNet) -> Reach:
        return Reach(name=vxnet.name)

    def usable(self, options: Sequence[Option]) -> Sequence[Option]:
        if own := [each for each in options if not _why_unusable(each.vxnet)]:
            return own
        raise InvalidRequest(
            f"on VxNet {options[0].vxnet.name} {_why_unusable(options[0].vxnet)}",
            fix='use "type": "podnic", not podnic as another plugin\'s IPAM',
        )

    def reserve(self, vxnet: VxNet, claim: NICClaim, index: int, device_id: str = "") -> None:
        return None

    def plug(self, vxnet: VxNet, nic: NIC, sandbox: Sandbox, config: InterfaceConfig) -> None:
        return

    def probe(self, record: Attachment, sandbox: Sandbox) -> list[Answer] | None:
        """The stock plugins have made their link by now."""
        if (link := sandbox.link_named(record.interface)) is None:
            return None
        answer = probe(sandbox, link.index, record.claim.status.addresses, keep_mac=True)
        return [answer] if answer else []

    def configure(self, record: Attachment, sandbox: Sandbox, lifetime: int | None) -> None:
        announcements.announce_once_assigned(self._host, sandbox.id, record.claim.ips)

    def is_using(self, record: Attachment, sandbox: Sandbox) -> bool:
        return len(_missing(record, sandbox)) < len(record.claim.ips)

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        return [f"address {ip} is not in the sandbox" for ip in _missing(record, sandbox)]

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        return False

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        """The plugin that made the link removes it only after this DEL has returned."""
        if record.hold:
            interfaces.withdraw(sandbox, record.claim.status.addresses)

    def unplug(self, nic: NIC, sandbox: Sandbox | None) -> None:
        return


def _why_unusable(vxnet: VxNet) -> str:
    if vxnet.assigns_addresses:
        return "an address comes with its NIC"
    return "nothing would announce the address" if vxnet.provider_spec.VIA_NODE else ""


def _missing(record: Attachment, sandbox: Sandbox) -> list[IP]:
    present = {address.ip for address in addresses.listed(sandbox)}
    return [ip for ip in record.claim.ips if ip not in present and str(ip) not in record.dropped]
