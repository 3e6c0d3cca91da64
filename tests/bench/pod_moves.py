"""How long a StatefulSet's address is silent on real kubelets: in a move, or if its node dies."""

import itertools
import socket
import tempfile
import time
from pathlib import Path

from podnic.lab.cluster.cluster import Cluster
from podnic.lab.traffic import Worker
from tests.bench.figures import Figure
from tests.bench.kubelets import PEER, PEER_BLOCKS, peer_config
from tests.support.cluster.lab import Lab, other_node, send_to, stateful_set
from tests.support.cluster.tenants import address_of, soon, workload
from tests.support.tools import CNI_PLUGINS, TOOLS

MOVES, DEATHS, LEASE_SECONDS = 20, 5, 15
_PAUSE_SECONDS = 0.01
_KUBELETS_BEAT_SECONDS = 1.0


def longest_silence(cluster, address, disturb):
    """In seconds, between two connections that a client behind the router could open."""
    answers = []

    def connect():
        with cluster.client.entered(), socket.socket() as client:
            client.settimeout(2 * _PAUSE_SECONDS)
            if client.connect_ex((address, 8080)) == 0:
                answers.append(time.monotonic())
        time.sleep(_PAUSE_SECONDS)

    with Worker(connect):
        soon(lambda: answers)
        disturb()
        ready_at = time.monotonic()
        soon(lambda: answers[-1] > ready_at)
    return max(later - earlier for earlier, later in itertools.pairwise(answers))


class Replaced:
    """kubelet looks at its containers once a second, and lets a pod go only after such a look.

    A pod also turns Ready at one. Both contenders are deleted at the same points of that beat,
    or the order of their turns would decide who waits longer.
    """

    def __init__(self, cluster, tenant):
        self._cluster, self._tenant, self._beat = cluster, tenant, 0.0

    def silence(self, phase):
        tenant, old = self._tenant, self._tenant.ready("db-0")

        def delete():
            time.sleep((self._beat + phase - time.monotonic()) % _KUBELETS_BEAT_SECONDS)
            tenant.delete("Pod", "db-0")
            tenant.ready("db-0", after=old, interval=0.05)
            self._beat = time.monotonic()

        return longest_silence(self._cluster, address_of(old), delete)


def moves(lab):
    """n3 runs the peer, whose range has one address, so that its pod gets that again."""
    ours, theirs, samples = lab.tenant(), lab.tenant(), ([], [])
    ours.apply(stateful_set(node="n1"))
    theirs.apply(stateful_set(node="n3"))
    contenders = [Replaced(lab.cluster, tenant) for tenant in (ours, theirs)]
    for turn in range(-1, MOVES):  # The first turn finds the beat.
        send_to(ours, "db", other_node(ours.ready("db-0")))
        for contender, measured in zip(contenders, samples, strict=True):
            measured.append(contender.silence(turn / MOVES * _KUBELETS_BEAT_SECONDS))
    ours.delete("StatefulSet", "db")
    measure = "A StatefulSet pod's move on real kubelets, last answer to first"
    return Figure(measure, "s", samples[0][1:], f"restarted on {PEER}", samples[1][1:], at_most=1.0)


def deaths(lab):
    cluster, samples = lab.cluster, []
    tenant = lab.tenant(leaseSeconds=LEASE_SECONDS, failover=True)
    cluster.kubectl("cordon", "n3")
    tenant.apply(workload("StatefulSet", "db"))
    for _ in range(DEATHS):
        old = tenant.ready("db-0")
        node = old["spec"]["nodeName"]

        def cut_power(old=old, node=node):
            cluster.nodes[node].halt()
            tenant.ready("db-0", after=old)

        samples.append(longest_silence(cluster, address_of(old), cut_power))
        lab.podnic.restart(node)
        soon(lambda node=node: not lab.api.get("Node", node)["spec"].get("taints"))
    measure = f"A power cut under failover, with a lease of {LEASE_SECONDS} s"
    return Figure(measure, "s", samples, at_most=LEASE_SECONDS + 10)


def run(progress):
    with (
        tempfile.TemporaryDirectory(prefix="podnic-bench-") as directory,
        Cluster(TOOLS, Path(directory), nodes=3) as cluster,
        Lab(cluster) as lab,
    ):
        plugins = (CNI_PLUGINS / name for name in ("macvlan", "host-local"))
        cluster.nodes["n3"].use_cni(peer_config(PEER_BLOCKS, size=1), *plugins)
        for name in ("n1", "n2"):
            lab.podnic.start_daemon(name)
        lab.podnic.start_controller()
        lab.podnic.wait_until_serving()
        progress(f"{MOVES} moves each")
        moved = moves(lab)
        progress(f"{DEATHS} power cuts")
        return [moved, deaths(lab)]
