"""The one list of providers. Each has the name of its field in a VxNet's spec."""

from collections.abc import Mapping, Sequence

from podnic.ipam.allocation.allocator import Allocator
from podnic.model.errors import TryAgain
from podnic.model.kube.core import Node
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.model.sandbox import NIC
from podnic.net.netns.sandbox import Host
from podnic.providers.delegated import DelegatedProvider
from podnic.providers.device import DeviceProvider
from podnic.providers.ipvlan import IpvlanProvider
from podnic.providers.macvlan import MacvlanProvider
from podnic.providers.protocol import Provider
from podnic.providers.qingcloud.provider import QingCloudProvider
from podnic.providers.routed.provider import RoutedProvider
from podnic.store.protocol import Store


class Providers:
    def __init__(self, host: Host, by_name: Mapping[str, Provider]) -> None:
        self._by_name = by_name
        self._delegated = DelegatedProvider(host)

    @classmethod
    def open(cls, host: Host, store: Store, node: str, allocator: Allocator) -> "Providers":
        by_name = {
            "macvlan": MacvlanProvider(host),
            "ipvlan": IpvlanProvider(host),
            "device": DeviceProvider(host),
            "qingcloud": QingCloudProvider(host, store, node, allocator),
            "routed": RoutedProvider(host, store, node),
        }
        return cls(host, by_name)

    def serving(self, vxnet: VxNet, *, as_ipam: bool = False) -> Provider:
        return self._delegated if as_ipam else self._by_name[vxnet.provider]

    def knows(self, nic: NIC | None) -> bool:
        """False for a NIC that a later release made. Its hold is left alone."""
        return nic is None or nic.maker in self._by_name

    def of(self, nic: NIC | None) -> Provider:
        """The one that made an attachment."""
        if nic and not self.knows(nic):
            raise TryAgain(
                f"this podnic has no provider {nic.provider}", fix="run the newer one that has it"
            )
        return self._by_name[nic.maker] if nic else self._delegated

    def instance_id(self, node: Node) -> str:
        return next(filter(None, (each.instance_id(node) for each in self._by_name.values())), "")

    def follow(self, networks: Sequence[tuple[VxNet, IPPool]]) -> None:
        for name, provider in self._by_name.items():
            provider.follow([each for each in networks if each[0].provider == name])

    def tidy(self) -> None:
        for provider in self._by_name.values():
            provider.tidy()

    def close(self) -> None:
        for provider in self._by_name.values():
            provider.close()


def describe_nic(nic: NIC | None) -> dict[str, str]:
    """As the Inspect service shows it."""
    return {"provider": nic.provider, "device": nic.host.name if nic.host else ""} if nic else {}
