"""Policy where this machine's kernel cannot show it: SCTP, ipvlan, and an older kernel.

The daemon runs in the guest. The API server and the controller run outside.
"""

import json
import shlex
import sys
from itertools import count

import pytest

from podnic.lab.fabric import GATEWAY_V4, GATEWAY_V6, SUBNET_V6
from tests.support import kube
from tests.support.node import services
from tests.support.objects import pool, span, vxnet
from tests.support.policy import cases
from tests.support.policy.probes import End
from tests.support.tools import REPOSITORY
from tests.support.vm.guest import START_SECONDS, call
from tests.support.vm.machine import Machine
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]
CASES = 5
KINDS = {
    "ipvlan": ("ipvlan", {"sourceCheck": True}),
    "guarded": ("ipvlan", {"guard": True, "sourceCheck": True}),
    "card": ("card", {}),
}
_WIRE = """
modprobe sctp
sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.conf.all.accept_dad=0
ip netns attach a $$
ip netns add far
ip link set enp4s0 netns far
for each in "a enp2s0 11" "far enp4s0 3"; do
  read where link number <<<"$each"
  ip -n $where link set $link up
  ip -n $where address add 192.0.2.$number/24 dev $link
  ip -n $where address add 2001:db8::$number/64 dev $link nodad
done
"""


class Node(Machine):
    """It stands for a lab host, a lab node and a prober."""

    name = "a"

    def __init__(self, world, kernel):
        super().__init__(world.fabric, kernel, cards=["virtio-net-pci"] * 3)
        self.world, self._rounds = world, count()

    def start(self):
        apiserver, switch = self.world.rig.apiserver, self.world.fabric.switch
        self.world.rig.connect(switch)
        switch.write_sysctls({"ipv4/conf/tap1/route_localnet": 1})
        switch.nft(f"""table ip api {{ chain pre {{ type nat hook prerouting priority 0
            iif tap1 tcp dport {apiserver.port} dnat to 127.0.0.1; }}; }}""")
        self.world.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
        kubeconfig = kube.daemon_kubeconfig(apiserver, "a")
        self.boot()
        port, nc = apiserver.port, "/lab/busybox nc"
        daemon = f"{sys.executable} -m podnic daemon --node a --store kubernetes"
        daemon += " --state-dir /lab/a --socket /lab/a.sock --network-policy enforce"
        self.run(
            f"{_WIRE}setsid {nc} -ll -p {port} -e {nc} 203.0.113.1 {port} >/dev/null 2>&1 &\n"
            f"KUBECONFIG={kubeconfig} setsid {daemon} >/lab/a.log 2>&1 &\n"
            "until grep -q 'serving node' /lab/a.log; do sleep 2; done",
            seconds=START_SECONDS,
        )
        eventually(lambda: call(self, "a", "STATUS").ok, START_SECONDS)

    def pod(self, key, kind, labels, ports, **runtime):
        namespace, name, sandbox = key[0], key[2:], key.replace("/", "")
        end = End(key, sandbox, (), "a", namespace, labels, ports, True)
        uid = self.world.create(end, annotations={"podnic.io/pool": f"{kind},{kind}6"})
        self.run(f"ip netns add {sandbox}; ip -n {sandbox} link set lo up")
        args = {"K8S_POD_NAMESPACE": namespace, "K8S_POD_NAME": name, "K8S_POD_UID": uid}
        config = {**services.CONFIG, "runtimeConfig": runtime}
        added = call(self, "a", "ADD", sandbox, "eth0", config, **args).checked()
        end.ips = sorted(added.addresses, key=lambda ip: ":" in ip)
        end.check = lambda: call(
            self, "a", "CHECK", sandbox, "eth0", {**config, "prevResult": added.output}, **args
        )
        return self.world.add(end)

    def nft(self, script):
        self.run(f"echo {shlex.quote(script)} | nft -f -")

    def write_sysctls(self, settings):
        self.run("\n".join(f"echo {value} >/proc/sys/net/{key}" for key, value in settings.items()))

    def answered(self, probes):
        ends, probes = self.world.ends, list(probes)
        question = {
            "ends": [(f"/run/netns/{end.host}", end.ips, end.cluster_ips) for end in ends],
            "probes": [(*map(ends.index, probe[:2]), *probe[2:]) for probe in probes],
        }
        path = self.world.fabric.directory / f"probes{next(self._rounds)}.json"
        path.write_text(json.dumps(question))
        printed = self.run(
            f"cd {REPOSITORY}; {sys.executable} -S -m tests.support.policy.in_guest <{path}"
        )
        return {probes[number] for number in json.loads(printed)}


def networks():
    yield vxnet("ipvlan", wire="lan", ipvlan={"parent": "enp2s0"})
    yield vxnet("card", wire="lan", device={"match": {"name": "enp3s0"}})
    for number, (name, (network, spec)) in enumerate(KINDS.items(), 5):
        six = [{"startIP": f"2001:db8::{number}0", "endIP": f"2001:db8::{number}9"}]
        four = span(10 * number, 10 * number + 9)
        yield pool(name, vxnet=network, gateway=GATEWAY_V4, ranges=four, **spec)
        yield pool(
            f"{name}6", vxnet=network, subnet=SUBNET_V6, gateway=GATEWAY_V6, ranges=six, **spec
        )


@pytest.mark.parametrize("kernel", ["bookworm", "trixie"])
def test_generated_policies_hold_for_sctp_on_ipvlan_and_a_card(world, kernel):
    world.protocols = ("TCP", "UDP", "SCTP")
    world.rig.apply(*networks())
    world.rig.start_controller()
    node = Node(world, kernel)
    node.start()
    try:
        limits = {"bandwidth": {"ingressRate": 10**9, "egressRate": 10**9}}
        ports = {"portMappings": [{"hostPort": 88, "containerPort": 80, "protocol": "sctp"}]}
        pods = [
            node.pod("x/a", "ipvlan", {"app": "a", "role": "db"}, {("web", "SCTP"): 80}, **limits),
            node.pod("x/b", "guarded", {"app": "b"}, {("web", "SCTP"): 81, ("admin", "TCP"): 80}),
            node.pod("y/c", "card", {"app": "c"}, {("admin", "SCTP"): 82}, **ports),
        ]
        world.add(End("node", "a", ("192.0.2.11", "2001:db8::11"), "a"))
        world.add(End("far", "far", ("192.0.2.3", "2001:db8::3")))
        services.proxy(node, dict(enumerate((end.ips for end in world.ends), 1)))
        world.await_matrix(node, set(world.probes()), timeout=120)

        matrices = set()
        for seed in range(CASES):
            world.set_policies(
                *cases.generate(seed, world.addresses(), ("x",), ("SCTP", "SCTP", "UDP"))
            )
            world.await_matrix(node, timeout=120)
            matrices.add(frozenset(each for each in world.expected() if each.protocol == "SCTP"))

        assert len(matrices) > 2
        for each in pods:
            each.check().checked()
        assert "put back" not in node.run("cat /lab/a.log")
    finally:
        print(node.run("tail -n 30 /lab/a.log", check=False))
        node.cut_power()
