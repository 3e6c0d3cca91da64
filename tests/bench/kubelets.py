"""Pod created to Running on real kubelets, beside the macvlan and host-local plugins."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from podnic.lab.cluster import images, wiring
from podnic.lab.cluster.cluster import Cluster
from podnic.lab.cluster.nodes import CNI_CONF
from tests.bench.figures import Figure
from tests.support.cluster.tenants import (
    Tenant,
    address_of,
    deploy,
    lab_pool,
    pod,
    podnic_object,
    soon,
)
from tests.support.tools import CNI_PLUGINS, TOOLS

PODS = 50
ROUNDS = 6
PEER = "macvlan + host-local"
OWN_BLOCK, PEER_BLOCKS = 1, 100
"""The third byte of the addresses, which shows who served a pod."""


class Contest:
    """One cluster, whose nodes change their CNI plugin between rounds."""

    def __init__(self, cluster):
        self._cluster, self._tenant = cluster, Tenant(cluster)
        podnic = deploy(cluster)
        self._services = [*podnic.daemons.values(), podnic.controller]
        cluster.api.apply(podnic_object("VxNet", "lan", macvlan={"parent": "eth0"}))
        cluster.api.apply(lab_pool("pods", OWN_BLOCK, default=True))

    def round_of_podnic(self):
        for service in self._services:
            service.start()
        for node in self._cluster.nodes.values():
            node.path(f"{CNI_CONF}/10-lab.conflist").unlink(missing_ok=True)
        return self._round(lambda block: block == OWN_BLOCK)

    def round_of_peer(self):
        for service in self._services:  # or the peer would pay for their watches
            service.stop()
        for number, node in enumerate(self._cluster.nodes.values()):
            plugins = (CNI_PLUGINS / name for name in ("macvlan", "host-local"))
            node.use_cni(peer_config(PEER_BLOCKS + number), *plugins)
        return self._round(lambda block: block >= PEER_BLOCKS)

    def _round(self, is_contenders):
        """Each pod's seconds. An untimed pod per node first shows that the switch has happened."""

        def served(started):
            return all(is_contenders(int(address.split(".")[2])) for _, address in started)

        nodes = self._cluster.nodes
        soon(lambda: served(self._start([_idle_pod(f"first-{n}", node=n) for n in nodes])))
        started = self._start([_idle_pod(f"pod-{number}") for number in range(PODS)])
        assert served(started), f"the wrong plugin served some pods: {started}"
        return [seconds for seconds, _ in started]

    def _start(self, pods):
        """Create the pods, and delete them once all run. Returns each one's seconds and address."""
        api, tenant, created = self._cluster.api, self._tenant, {}
        path = api.path("Pod", "", tenant.name)
        version = api.http.get(path).json()["metadata"]["resourceVersion"]
        watch = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 170}
        with (
            api.http.stream("GET", path, params=watch) as events,
            ThreadPoolExecutor(1) as background,
        ):
            watching = background.submit(_first_seen_running, events, len(pods))
            for each in pods:
                created[each["metadata"]["name"]] = time.monotonic()
                api.create(each, tenant.name)
            running = watching.result()
        for name in created:
            tenant.delete("Pod", name)
        soon(lambda: not tenant.items("Pod") and not tenant.items("NICClaim"))
        return [(at - created[name], address) for name, (at, address) in running.items()]


def _first_seen_running(events, count):
    running = {}
    for line in events.iter_lines():
        seen = json.loads(line)["object"]
        assert seen["kind"] == "Pod", f"the watch failed: {seen}"
        if seen["status"].get("phase") == "Running":
            running.setdefault(seen["metadata"]["name"], (time.monotonic(), address_of(seen)))
        if len(running) == count:
            return running
    raise AssertionError(f"only {len(running)} of {count} pods started")


def _idle_pod(name, node=None):
    return pod(name, node=node, container={"image": images.PAUSE}, terminationGracePeriodSeconds=1)


def peer_config(block, size=250):
    bounds = {"rangeStart": f"10.77.{block}.1", "rangeEnd": f"10.77.{block}.{size}"}
    ipam = {
        "type": "host-local",
        "ranges": [[{"subnet": wiring.SUBNET, "gateway": wiring.GATEWAY, **bounds}]],
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    plugin = {"type": "macvlan", "master": "eth0", "ipam": ipam}
    return {"cniVersion": "1.0.0", "name": "peer", "plugins": [plugin]}


def run(progress):
    progress("starting a cluster of two nodes")
    own, peer = [], []
    with (
        tempfile.TemporaryDirectory(prefix="podnic-bench-") as directory,
        Cluster(TOOLS, Path(directory)) as cluster,
    ):
        contest = Contest(cluster)
        turns = [("podnic", contest.round_of_podnic, own), (PEER, contest.round_of_peer, peer)]
        for number in range(1, ROUNDS + 1):
            for name, play, rounds in turns if number % 2 else reversed(turns):
                rounds.append(play())
                progress(f"round {number} of {ROUNDS}, {name}: {max(rounds[-1]):.1f} s")
    each_own, each_peer = ([s for seconds in rounds for s in seconds] for rounds in (own, peer))
    measure = f"Pod created to Running, {PODS} pods, real kubelets"
    return [Figure(measure, "s", each_own, PEER, each_peer, at_most=1.1)]
