"""The routed provider beside the `ptp` plugin, with the same BIRD on every node."""

import time
from collections import defaultdict

from podnic.lab import bgp
from tests.bench.contenders import Contender, Podnic, in_turn, store_arena
from tests.bench.figures import Figure
from tests.bench.moves import Mover
from tests.support.objects import pool, vxnet
from tests.support.speakers import Racks
from tests.support.tools import CNI_PLUGINS

ROUNDS, WARM_UP = 100, 5
SUBNET, GATEWAY, FIXED = "198.19.0.0/24", "198.19.0.1", "198.19.0.200"
_EVERYWHERE = [{"dst": "0.0.0.0/0"}]
STATIC = {
    "type": "static",
    "addresses": [{"address": f"{FIXED}/24", "gateway": GATEWAY}],
    "routes": _EVERYWHERE,
}


class PTP(Contender):
    def __init__(self, host, ipam):
        super().__init__(host)
        self._ipam = ipam

    def command(self, pod):
        config = {"cniVersion": "1.0.0", "name": "reference", "type": "ptp", "ipam": self._ipam}
        return CNI_PLUGINS / "ptp", config

    def settle(self):
        """It leaves none."""


def export_main_table(racks, host):
    """ptp writes its routes into the main table, so there the same speaker exports from that."""
    racks.processes[host.name].kill()
    directory = racks.fabric.directory / f"{host.name}-speaker"
    command = bgp.bird_on_node(
        CNI_PLUGINS.parents[1] / "bin/bird", directory, host.number, host.gateways
    )
    config = (directory / "bird.conf").read_text().replace("TABLE = 7640", "TABLE = 254")
    (directory / "bird.conf").write_text(config.replace("krt_source != 176", "net.len != 32"))
    host.spawn(*command)


def run(progress):
    samples = defaultdict(list)
    with store_arena() as site:
        racks = Racks(site.fabric, *"abcd")
        site.apply(vxnet(routed={}), pool(subnet=bgp.SUBNET_V4, default=True))
        nodes, hosts = site.start("a", "b"), [site.fabric.nodes[name] for name in "cd"]
        for host in hosts:
            export_main_table(racks, host)

        progress(f"{ROUNDS} ADDs each")
        state = str(site.fabric.directory / "host-local")
        ranges = [[{"subnet": SUBNET, "rangeEnd": "198.19.0.199"}]]
        local = {"type": "host-local", "ranges": ranges, "routes": _EVERYWHERE, "dataDir": state}
        adders = [Podnic(nodes[0]), PTP(hosts[0], local)]
        for number in range(-WARM_UP, ROUNDS):
            for contender in in_turn(number, adders):
                pod = site.fabric.add_sandbox()
                time.sleep(0.01)
                added, _ = contender.call_and_settle("ADD", pod)
                samples[contender] += [added] if number >= 0 else []
                contender.call_and_settle("DEL", pod)

        progress(f"{ROUNDS} moves each")
        racks.await_sessions(8)
        ours = Mover(site, [Podnic(node, lambda _: {"PODNIC_CLAIM": "db"}) for node in nodes])
        theirs = Mover(site, [PTP(host, STATIC) for host in hosts])
        for number in range(ROUNDS):
            for mover in in_turn(number, [ours, theirs]):
                samples[mover].append(mover.move(f"pod-{number}"))
    own, peer = (samples[each] for each in adders)
    return [
        Figure("ADD, routed", "ms", own, "`ptp` + `host-local`", peer, 1.0),
        Figure(
            "A move between racks", "ms", samples[ours], "`ptp` + `static`", samples[theirs], 0.5
        ),
    ]
