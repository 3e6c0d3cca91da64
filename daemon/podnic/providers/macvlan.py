"""Gives each pod a macvlan link, in bridge mode, with the claim's MAC."""

from podnic.model.sandbox import InterfaceConfig
from podnic.net.netlink import links
from podnic.net.netns.sandbox import Link, Sandbox
from podnic.providers.stacked import StackedProvider


class MacvlanProvider(StackedProvider):
    def create(self, lower: Link, index: int, sandbox: Sandbox, config: InterfaceConfig) -> None:
        request = links.create_macvlan(
            lower, sandbox, index=index, name=config.name, mac=config.mac, mtu=config.mtu
        )
        self._host.netlink.change(request)
