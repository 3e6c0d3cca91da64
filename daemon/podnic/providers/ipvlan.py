"""Gives each pod an ipvlan link, which has its parent's MAC. For ports that accept only one."""

from podnic.model.attachment import Attachment
from podnic.model.sandbox import InterfaceConfig
from podnic.net import interfaces
from podnic.net.netns.sandbox import Link, Sandbox
from podnic.net.probe import Answer, answers
from podnic.providers.stacked import StackedProvider

_LAYER_2 = 0


class IpvlanProvider(StackedProvider):
    def create(self, lower: Link, index: int, sandbox: Sandbox, config: InterfaceConfig) -> None:
        place = {"link": lower.index, "net_ns_fd": sandbox.fd, "index": index}
        settings = {"ifname": config.name, "mtu": config.mtu or lower.mtu, "ipvlan_mode": _LAYER_2}
        self._host.iproute.call(
            f"create ipvlan link {config.name} on {lower.name}",
            lambda route: route.link("add", kind="ipvlan", **place, **settings),
        )

    def probe(self, record: Attachment, sandbox: Sandbox) -> list[Answer]:
        """From the parent, since ipvlan passes an answer only to a link that has the address.

        That cannot hear a holder on the same parent, but the kernel refuses its address itself.
        """
        parent = interfaces.require(
            self._host, interfaces.require(sandbox, record.own_link[0]).lower
        )
        return list(answers(self._host, parent, record.claim.ips))
