"""Pods wired by the kernel layer alone, without a daemon."""

from dataclasses import dataclass

from podnic.lab import traffic
from podnic.lab.fabric import GATEWAY_V4, GATEWAY_V6
from podnic.lab.hosts import LabSandbox
from podnic.model.objects.pool import Route
from podnic.model.sandbox import NIC, InterfaceConfig
from podnic.net import interfaces
from podnic.net.netns.sandbox import Host, Sandbox
from podnic.providers.device import DeviceProvider
from podnic.providers.macvlan import MacvlanProvider
from tests.support.objects import claim, vxnet


def addresses(number=50):
    return f"192.0.2.{number}", f"2001:db8::{number}"


def interface(number=50, **changes):
    ipv4, ipv6 = addresses(number)
    return InterfaceConfig(
        name="eth0",
        mac=f"02:00:00:00:00:{number:02x}",
        addresses=(f"{ipv4}/24", f"{ipv6}/64"),
        routes=(Route(dst="0.0.0.0/0", gw=GATEWAY_V4), Route(dst="::/0", gw=GATEWAY_V6)),
    ).replace(**changes)


@dataclass
class Pod:
    lab: LabSandbox
    sandbox: Sandbox
    nic: NIC
    config: InterfaceConfig

    @property
    def link(self):
        """The arguments that name its link."""
        return self.sandbox, self.nic.index


class Wiring:
    """One fabric node, and one provider on it."""

    def __init__(self, fabric, name="a", provider="macvlan", nics=2):
        self.fabric = fabric
        self.node = fabric.add_node(name, nics if provider == "device" else 0)
        with self.node.entered():
            self.host = self.node.cleanup.enter_context(Host())
        if provider == "device":
            self.vxnet = vxnet(device={"match": {"name": "nic*"}})
            self.provider = DeviceProvider(self.host)
        else:
            self.vxnet = vxnet()
            self.provider = MacvlanProvider(self.host)

    def reserve(self, name="pod", config=None):
        lab = self.fabric.add_sandbox(name)
        sandbox = lab.cleanup.enter_context(self.host.open_sandbox(lab.path))
        nic = self.provider.reserve(self.vxnet, claim(), self.host.new_index())
        return Pod(lab, sandbox, nic, config or interface())

    def plug(self, name="pod", config=None):
        pod = self.reserve(name, config)
        self.provider.plug(self.vxnet, pod.nic, pod.sandbox, pod.config)
        return pod

    def start(self, name="pod", config=None):
        """A configured pod that answers with its name."""
        pod = self.plug(name, config)
        traffic.serve(pod.lab)
        interfaces.configure(*pod.link, pod.config)
        return pod

    def stop(self, pod):
        interfaces.silence(*pod.link, discard=pod.nic.provider == "macvlan")
        self.provider.unplug(pod.nic, pod.sandbox)
        if pod.nic.provider == "device":
            self.provider.devices(self.vxnet)  # which waits for the NIC to arrive


def who(host, address, **options):
    """The name of the host that answers, or None."""
    reply = traffic.ask(host, address, **options)
    return reply and reply.name
