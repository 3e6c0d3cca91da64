"""Two nodes in one virtual machine, each with a daemon, and pods that are bare namespaces.

Node a is the guest itself, where udev runs. Node b is a namespace with cards of its own.
"""

import json
import shlex
import subprocess
import sys
from contextlib import closing
from itertools import count

from podnic.ipam.claiming.deletion import protected
from podnic.lab.fabric import GATEWAY_V4, GATEWAY_V6, SUBNET_V6
from podnic.lab.node import Outcome
from podnic.store.sqlite.store import SQLiteStore
from podnic_cni.install import NATIVE_SHIM
from tests.support.objects import pool, span, vxnet
from tests.support.tools import REPOSITORY, tool
from tests.support.vm.machine import Machine
from tests.support.waiting import eventually

START_SECONDS = 600
CARDS = ("virtio-net-pci", "igb", "e1000e", "virtio-net-pci", "igb", "virtio-net-pci")
"""From slot 2. a has enp2s0 to enp4s0, b has enp5s0 and enp6s0, and enp7s0 is a neighbour's."""
UPLINKS = ["enp5s0", "enp2s0"]
NETWORKS = {
    "cards": {"device": {"match": {"name": "enp[458]s0"}}},
    "sriov": {"device": {"match": {"name": "enp[36]s0*"}}},
    "tuned": {
        "device": {
            "match": {"driver": "igbvf"},
            "vf": {"vlan": 7, "trust": True, "spoofCheck": False},
        }
    },
    "own-mac": {"device": {"match": {"driver": "igbvf"}, "keepMAC": True}},
    "ipvlan": {"ipvlan": {"parents": UPLINKS}},
    "vlan": {"macvlan": {"parents": UPLINKS, "vlan": 100}},
    "bonded": {"macvlan": {"parent": "bond0", "vlan": 100}},
}
_WIRE = """
udevadm settle
for pf in enp3s0 enp6s0; do
  ip link set $pf up
  echo 2 >/sys/class/net/$pf/device/sriov_numvfs
done
udevadm settle
ip netns add b
ip netns add neighbour
for link in enp5s0 enp6s0 enp6s0v0 enp6s0v1; do ip link set $link netns b; done
ip -n b link set enp6s0 up
ip link set enp7s0 netns neighbour up
ip -n neighbour link add vlan100 link enp7s0 up type vlan id 100
ip -n neighbour address add 192.0.2.3/24 dev vlan100
"""


def _objects():
    for number, (name, spec) in enumerate(NETWORKS.items()):
        first = 50 + 20 * number
        yield vxnet(name, wire="vlan100" if name in ("vlan", "bonded") else "lan", **spec)
        yield pool(name, vxnet=name, gateway=GATEWAY_V4, ranges=span(first, first + 9))
    yield pool("leased", vxnet="ipvlan", ranges=span(200, 209), leaseSeconds=20)
    yield pool("probed", vxnet="ipvlan", ranges=span(210, 210), probe=True)
    six = [{"startIP": "2001:db8::50", "endIP": "2001:db8::59"}]
    yield pool("ipvlan6", vxnet="ipvlan", subnet=SUBNET_V6, gateway=GATEWAY_V6, ranges=six)


class Guest(Machine):
    def __init__(self, fabric, kernel):
        with closing(SQLiteStore(path := fabric.directory / "store.db")) as store:
            for item in _objects():
                store.create(protected(item))
        # Compiling podnic and its libraries would take the guest minutes.
        warm_up = "import podnic.cli.main, podnic.node.daemon, podnic.store.sqlite.store"
        subprocess.run([sys.executable, "-E", "-c", warm_up], check=True, timeout=START_SECONDS)
        super().__init__(fabric, kernel, path, CARDS)
        self.fabric, self.pods, self._numbers = fabric, {}, count()

    def start(self):
        self.boot()
        rules = REPOSITORY / "packaging/host-network/90-podnic.rules"
        self.run(f"install -D {rules} -t /etc/udev/rules.d; udevadm control --reload\n{_WIRE}")
        self.start_daemons("a", "b")

    def start_daemons(self, *nodes):
        for node in nodes:
            flags = f"--node {node} --state-dir /lab/{node} --socket /lab/{node}.sock"
            command = f"{sys.executable} -m podnic daemon {flags} --store sqlite:/lab/store.db"
            enter = "nsenter --net=/run/netns/b" if node == "b" else ""
            self.run(
                f": >/lab/{node}.log\n"
                f"setsid {enter} {command} --reconcile-seconds 3 >>/lab/{node}.log 2>&1 &\n"
                f"echo $! >/lab/{node}.pid"
            )
        for node in nodes:
            # Asking from outside would take much of the guest's one processor.
            self.run(
                f"until grep -q 'serving node' /lab/{node}.log; do sleep 2; done",
                seconds=START_SECONDS,
            )
            eventually(lambda node=node: call(self, node, "STATUS").ok, START_SECONDS)

    def signal(self, node, name):
        self.run(f"kill -{name} $(cat /lab/{node}.pid)")

    def stop_outside(self, node, pod):
        """Stop the daemon at a moment when it does not keep the pod's namespace alive."""
        self.run(f"""pid=$(cat /lab/{node}.pid) inode=$(stat -L -c %i /run/netns/{pod})
            sleep 5  # It looks at a new secondary interface for 4 s.
            while kill -STOP $pid && stat -L -c %i /proc/$pid/fd/* | grep -qx $inode; do
                kill -CONT $pid; sleep 0.3
            done""")

    def ip(self, where, command):
        """In a node, or in a pod's namespace."""
        return self.run(f"ip {'' if where == 'a' else f'-n {where}'} {command}")

    def links(self, where):
        return {each["ifname"]: each for each in json.loads(self.ip(where, "-j -d link"))}

    def vf(self, node, pf, number):
        found = self.links(node)[pf]["vfinfo_list"][number]
        vlan = next((each["vlan"] for each in found.get("vlan_list", ()) if each), 0)
        return found["address"], vlan, found["trust"], found["spoofchk"]

    def add(self, node, pools, *, ifname="eth0", config=None, **args):
        """A new pod's name, and the outcome of its ADD."""
        pod = f"pod{next(self._numbers)}"
        self.run(f"ip netns add {pod}")
        self.pods[pod] = node, ifname
        return pod, call(self, node, "ADD", pod, ifname, config, PODNIC_POOL=pools, **args)

    def delete(self, pod):
        node, ifname = self.pods.pop(pod)
        outcome = call(self, node, "DEL", pod, ifname)
        self.run(f"ip netns del {pod}", check=False)
        return outcome

    def inspect(self, node, method):
        command = f"{tool('grpcurl')} -plaintext unix:///lab/{node}.sock podnic.v1.Inspect/{method}"
        return json.loads(self.run(command))

    def stored(self, kind):
        query = f"SELECT body FROM objects WHERE kind LIKE '%{kind}' AND body IS NOT NULL"
        rows = f"sqlite3.connect('/lab/store.db').execute({query!r})"
        script = f"import sqlite3\nfor (body,) in {rows}: print(body)"
        printed = self.run(f"{sys.executable} -S -c {shlex.quote(script)}")
        return [json.loads(line) for line in printed.splitlines()]

    def logs(self):
        return self.run("tail -n 25 /lab/*.log; dmesg | tail -n 15", check=False)


def call(machine, node, verb, pod="", ifname="", config=None, **args):
    base = {"cniVersion": "1.1.0", "name": "podnic", "type": "podnic", "timeoutSeconds": 240}
    stdin = json.dumps({**base, "socket": f"/lab/{node}.sock", **(config or {})})
    env = {"COMMAND": verb, "CONTAINERID": pod, "NETNS": f"/run/netns/{pod}", "IFNAME": ifname}
    env["ARGS"] = ";".join(f"{key}={value}" for key, value in args.items())
    words = shlex.join([*(f"CNI_{key}={value}" for key, value in env.items()), str(NATIVE_SHIM)])
    printed = machine.run(f"echo {shlex.quote(stdin)} | env {words} 2>/dev/null", check=False)
    output = json.loads(printed) if printed.strip() else {}
    return Outcome(int("code" in output), output, "", 0.0)
