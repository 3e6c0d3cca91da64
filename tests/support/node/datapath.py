"""A rig for what happens to packets. Pool NAME and NAME6 go together."""

from podnic.lab import traffic
from podnic.lab.fabric import CLIENT_V4, CLIENT_V6, GATEWAY_V4, GATEWAY_V6, SUBNET_V6
from tests.support.node import services
from tests.support.node.site import PROVIDERS, QUICK
from tests.support.objects import pool, span, vxnet

CLIENT = CLIENT_V4, CLIENT_V6
KINDS = {
    "macvlan": ("macvlan", {}),
    "device": ("device", {}),
    "guarded": ("macvlan", {"guard": True}),
    "guarded-device": ("device", {"guard": True}),
}


def networks(**spec):
    """A pair of pools for each kind. `spec` goes into all."""
    yield from (vxnet(name, wire="lan", **provider) for name, provider in PROVIDERS.items())
    for number, (name, (provider, own)) in enumerate(KINDS.items()):
        first, both = 50 + 30 * number, {"vxnet": provider, **own, **spec}
        yield pool(name, gateway=GATEWAY_V4, ranges=span(first, first + 29), **both)
        six = [{"startIP": f"2001:db8::{first}:1", "endIP": f"2001:db8::{first}:ff"}]
        yield pool(f"{name}6", subnet=SUBNET_V6, gateway=GATEWAY_V6, ranges=six, **both)


class Datapath:
    def __init__(self, rig):
        self.rig, self.fabric = rig, rig.fabric

    def start(self, *flags, **spec):
        self.rig.apply(*networks(**spec))
        self.a, self.b = self.rig.start("a", "b", nics=3, args=[*QUICK, *flags])
        for node in (self.a, self.b):
            node.ips = node.host.ipv4, node.host.ipv6
            traffic.serve(node.host)
        traffic.serve(self.fabric.client)
        return self.a, self.b

    def run(self, node, name, kind="macvlan", claim="", **config):
        """A sandbox that answers with its name. It has `ips`, `added` and `options`."""
        pod = self.rig.pod(name)
        args = {"PODNIC_POOL": f"{kind},{kind}6", **({"PODNIC_CLAIM": claim} if claim else {})}
        pod.options = {"config": {**services.CONFIG, **config}, "args": args}
        pod.added = node.add(pod, **pod.options).checked()
        pod.ips = tuple(sorted(pod.added.addresses, key=lambda ip: ":" in ip))
        return pod


def answers(host, ips, **options):
    """(Who answered, whom it saw) for each address, which UDP and TCP must agree on."""
    udp, tcp = ([traffic.ask(host, ip, tcp=x, **options) for ip in ips] for x in (False, True))
    udp, tcp = ([reply and reply[:2] for reply in replies] for replies in (udp, tcp))
    assert udp == tcp
    return udp


def from_each(name, sources):
    return [(name, source) for source in sources]


def state_of(host):
    shown = [host.show(each) for each in ("route show table all", "rule", "-6 rule")]
    return host.link_names(), shown, host.run("nft", "list", "ruleset").stdout
