"""What a pod and an idle node ask of the API server, in a small cluster and a large one.

Requests come from the server's audit log. These are counts, so the two clusters run side by side.
"""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from podnic.lab.traffic import Worker
from podnic.node.status.reporter import HEARTBEAT_SECONDS
from tests.bench.figures import Figure
from tests.bench.scale_controller import controller, cpu_once_quiet
from tests.bench.scale_population import PODS_PER_NODE, Population

SIZES = (500, 10_000)
PODS = 20
FLAT = 1.1
ENDING = "A pod's end: API requests"
"""Five, and a share of the writes of pool status and history."""


class Meter:
    """What some users have asked for, and been sent by their watches, from now on."""

    def __init__(self, population, *users):
        self._population, self._users = population, users
        self._since = population.plane.audit.mark()
        self._bytes = {user: population.watch_bytes(user) for user in users}

    def requests(self, user):
        asked = self._population.plane.audit.requests(user, self._since)
        return Counter(f"{r.verb} {r.resource}" for r in asked if r.resource != "leases")

    def watch_bytes(self, user):
        return self._population.watch_bytes(user) - self._bytes[user]

    def per_pod(self, event):
        time.sleep(1)  # For what follows the last call.
        requests = sum(map(self.requests, self._users), Counter())
        counts = {(f"{event}: API requests", ""): requests.total() / PODS}
        for user, whose in zip(self._users, ("its daemon", "the controller"), strict=True):
            counts[f"{event}: watch bytes to {whose}", "B"] = self.watch_bytes(user) / PODS
        return counts, requests


def other_nodes(population):
    """Each of them writes a heartbeat as often as a daemon would."""
    names = itertools.cycle(population.nodes)

    def beat():
        status = {"heartbeat": datetime.now(UTC).isoformat()}
        population.api.patch("NICNode", f"{next(names)}/status", {"status": status})
        time.sleep(HEARTBEAT_SECONDS / len(population.nodes))

    return Worker(beat)


def arrivals(population, node):
    """None leaves, so that the pool's count has changed whenever the controller looks."""
    numbers = itertools.count()

    def start_one():
        population.start_pod(node, f"arriving-{next(numbers)}")
        time.sleep(1)

    return Worker(start_one)


def pods_come_and_go(population, node):
    population.end_pod(node, population.start_pod(node, "warming-up"))
    time.sleep(1)
    meter = Meter(population, node.name, "controller")
    sandboxes = [population.start_pod(node, f"web-{number}") for number in range(PODS)]
    counts, requests = meter.per_pod("A pod's start")
    # A daemon makes these before ADD, so the meter has to run from the pod's binding.
    assert min(requests["create nicclaims"], requests["create allocations"]) >= PODS
    yield counts, requests
    meter = Meter(population, node.name, "controller")
    for sandbox in sandboxes:
        population.end_pod(node, sandbox)
    yield meter.per_pod("A pod's end")


def idle_minute(population, busy):
    """While pods start elsewhere. Each periodic job runs once in this time."""
    with other_nodes(population), arrivals(population, busy):
        meter = Meter(population, "idle")
        time.sleep(HEARTBEAT_SECONDS)
        requests, watch_bytes = meter.requests("idle"), meter.watch_bytes("idle")
    # A watch is renewed every few minutes, so a minute has any number of renewals.
    unwatched = sum(n for what, n in requests.items() if not what.startswith("watch"))
    watches = population.plane.audit.requests("idle")
    kinds = {
        (each.resource, each.uri.partition("&")[0]) for each in watches if each.verb == "watch"
    }
    counts = {
        ("An idle node: open watches", ""): len(kinds),
        ("An idle node: other API requests a minute", ""): unwatched,
        ("An idle node: watch bytes a minute", "B"): watch_bytes,
    }
    return counts, requests


def measure(pods, progress):
    with Population() as population:
        busy, found = population.start_node("busy"), {}
        population.start_node("idle")
        population.grow_to(pods)
        with controller(population) as process:
            cpu_once_quiet(process)
            progress(f"counting among {pods:,} pods")
            parts = (*pods_come_and_go(population, busy), idle_minute(population, busy))
            for counts, requests in parts:
                progress(f"among {pods:,} pods: {dict(requests)}")
                found |= counts
    return found


def run(progress):
    with ThreadPoolExecutor(len(SIZES)) as threads:
        small, large = threads.map(measure, SIZES, itertools.repeat(progress))
    few, many = (f"{pods // PODS_PER_NODE} nodes" for pods in SIZES)
    return [
        Figure(f"{what}, {many}", unit, [large[what, unit]], few, [small[what, unit]], FLAT)
        for what, unit in large
    ] + [Figure(ENDING, "", [large[ENDING, ""]], at_most=5.2)]
