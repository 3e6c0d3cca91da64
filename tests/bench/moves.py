"""The silence of a move, DEL then ADD, beside the reference plugins with a static address."""

import time
from collections import defaultdict

from podnic.lab import traffic
from podnic.lab.fabric import GATEWAY_V4
from tests.bench.contenders import Podnic, Reference, arena, in_turn
from tests.bench.figures import Figure
from tests.support.waiting import eventually

ROUNDS = 100
MAC = "02:00:00:00:02:00"
STATIC = {
    "type": "static",
    "addresses": [{"address": "192.0.2.200/24", "gateway": GATEWAY_V4}],
    "routes": [{"dst": "0.0.0.0/0"}],
}


class Mover:
    """Sends one address back and forth between two nodes."""

    def __init__(self, site, nodes):
        self._site, self._nodes = site, nodes
        self._pod = site.pod("first")
        nodes[0].call("ADD", self._pod)
        [self._address] = nodes[0].addresses(self._pod)

    def move(self, name):
        """The gap in milliseconds, as a client behind the router sees it."""
        (here, there), old, new = self._nodes, self._pod, self._site.pod(name)
        with traffic.Stream(self._site.fabric.client, self._address, interval=0.001) as stream:
            eventually(lambda: len(stream.replies) > 10)
            here.call("DEL", old)
            there.call("ADD", new)
            gap = eventually(stream.gap)
        assert stream.speakers() == [old.name, new.name]
        self._nodes, self._pod = (there, here), new
        old.cleanup.close()
        here.settle()
        time.sleep(0.03)
        return gap * 1000


def run(progress):
    progress(f"{ROUNDS} moves each")
    samples = defaultdict(list)
    with arena("macvlan") as site:
        claim = {"PODNIC_CLAIM": "db"}
        ours = Mover(site, [Podnic(node, lambda _: claim) for node in site.start("a", "b")])
        hosts = [site.fabric.add_node(name) for name in ("c", "d")]
        theirs = Mover(site, [Reference(host, "macvlan", STATIC, mac=MAC) for host in hosts])
        for number in range(ROUNDS):
            for mover in in_turn(number, [ours, theirs]):
                samples[mover].append(mover.move(f"pod-{number}"))
    measure = "A move, last answer to first answer"
    return [Figure(measure, "ms", samples[ours], "`macvlan` + `static`", samples[theirs], 0.5)]
