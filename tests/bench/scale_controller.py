"""The controller and a daemon among few pods and among many, with the extender and policy on."""

import os
import subprocess
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

from podnic.controller.election import LEASE_NAME
from podnic.model.base import Metadata, now
from podnic.model.kube.lease import Lease
from podnic.store.kubernetes.listing import LARGE_PAGE_SIZE
from podnic.store.kubernetes.store import KubernetesStore
from tests.bench.figures import Figure
from tests.bench.footprint import cpu_clock, resident_megabytes
from tests.bench.scale_population import METERED, PODS_PER_NODE, Population
from tests.support.cluster.tenants import podnic_object
from tests.support.policy.cases import labelled, policy
from tests.support.waiting import eventually

SIZES = (1000, 50_000)
AHEAD, SAMPLE = 1000, 200
PATIENCE = 900


class Cost(NamedTuple):
    megabytes: float
    warming: float
    takeover: float
    settling: float
    bare_list: float
    daemon: float


@contextmanager
def controller(population):
    log = population.plane.directory / "controller.log"
    with log.open("w") as stderr:
        command = [*METERED, "controller", "--store=kubernetes", "--extender-address=127.0.0.1:0"]
        env = os.environ | population.identity("controller")
        process = subprocess.Popen(command, env=env, stderr=stderr)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


def cpu_once_quiet(process, seconds=3):
    clock = cpu_clock(process.pid)

    def quiet():
        before = time.clock_gettime(clock)
        time.sleep(seconds)
        return time.clock_gettime(clock) - before < 0.05 * seconds and before

    return eventually(quiet, timeout=PATIENCE)


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def bind(api, *names):
    for name in names:
        api.create(podnic_object("NICClaim", name, pools=["blue"]))
    for name in names:
        eventually(
            lambda name=name: "addresses" in api.get("NICClaim", name).get("status", {}), PATIENCE
        )


def bare_list(api):
    """Fetched and decoded, and no more."""
    for kind in ("Pod", "NICClaim", "Allocation"):
        query = {"limit": LARGE_PAGE_SIZE, "continue": ""}
        while True:
            page = api.http.get(api.path(kind), params=query).raise_for_status().json()
            if not (token := page["metadata"].get("continue")):
                break
            query["continue"] = token


def set_leader(store, identity):
    lease = store.get(Lease, LEASE_NAME, "kube-system")
    lease = lease or store.create(
        Lease(metadata=Metadata(name=LEASE_NAME, namespace="kube-system"))
    )
    store.update(lease.held_by(identity, 3600, now()))


def cost_at(population, store, pods):
    api = population.api
    population.grow_to(pods)
    listing = timed(bare_list, api)
    set_leader(store, "another")
    with controller(population) as process:
        warming = cpu_once_quiet(process)
        set_leader(store, "")
        takeover = timed(bind, api, f"first-at-{pods}")
        settling = cpu_once_quiet(process) - warming

        def is_complete():
            peers = sum(len(each["spec"].get("members", ())) for each in api.items("PeerSlice"))
            return peers > pods and api.get("IPPool", "blue")["status"]["used"] > pods

        eventually(is_complete, PATIENCE, interval=2)
        megabytes = resident_megabytes(process.pid)
    began = time.perf_counter()
    node = population.start_node(f"late-{pods}")
    daemon = time.perf_counter() - began
    population.end_pod(node, population.start_pod(node, f"late-{pods}"))
    node.stop()
    return Cost(megabytes, warming, takeover, settling, listing, daemon)


def binding():
    with Population() as population, controller(population) as process:
        cpu_once_quiet(process)
        since = population.plane.audit.mark()
        batches = [[f"c{n}" for n in range(x, x + SAMPLE)] for x in range(0, AHEAD, SAMPLE)]
        rates = [SAMPLE / timed(bind, population.api, *names) for names in batches]
        asked = population.plane.audit.requests("controller", since)
    lists = sum(r.verb == "list" and r.resource in ("allocations", "nicnodes") for r in asked)
    measure = f"Binding {AHEAD:,} claims made ahead"
    first = f"the first {SAMPLE}", rates[:1]
    return [
        Figure(f"{measure}: the last {SAMPLE}", "/s", rates[-1:], *first, at_least=0.85),
        Figure(f"{measure}: lists of addresses", "", [lists], at_most=0),
    ]


def run(progress):
    costs = []
    with (
        Population() as population,
        closing(KubernetesStore.connect(population.plane.kubeconfig)) as store,
    ):
        peers = [{"from": [{"podSelector": labelled(app="web")}]}]
        population.api.create(policy("all", "default", ingress=peers))
        for pods in SIZES:
            progress(f"{pods:,} pods on {pods // PODS_PER_NODE:,} nodes")
            costs.append(cost_at(population, store, pods))
            progress(str(costs[-1]))
    progress(f"binding {AHEAD:,} claims")
    (few, many), (small, large) = SIZES, costs
    each = (large.megabytes - small.megabytes) * 1000 / (many - few)
    allowed = f"at {few:,}, plus a bare list", [small.takeover + large.bare_list]
    listing = "a bare list", [large.bare_list]
    return [
        Figure("Controller's memory for each pod", "kB", [each], at_most=8),
        Figure(f"Controller's memory, {many:,} pods", "MB", [large.megabytes]),
        Figure(f"A new leader acts, {many:,} pods", "s", [large.takeover], *allowed, at_most=1),
        Figure(f"A new leader's CPU to review {many:,} pods", "s", [large.settling], *listing),
        Figure(f"A replica's CPU to get warm, {many:,} pods", "s", [large.warming], *listing),
        Figure(
            f"A daemon's start, {many:,} claims", "s", [large.daemon], f"{few:,}", [small.daemon]
        ),
        *binding(),
    ]
