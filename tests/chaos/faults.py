"""The faults of a chaos run. Their order, targets and lengths follow from the seed alone."""

import collections
import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from typing import NamedTuple


class Fault(NamedTuple):
    kind: str
    begin: object
    end: object
    longest: float
    """Seconds."""
    shortest: float = 0


def faults_of(lab, lease_seconds, power):
    """One list per part of the cluster. A part has one fault at a time, but parts overlap."""
    cluster, podnic = lab.cluster, lab.podnic
    plane, controller = cluster.control_plane, podnic.controller
    past_a_lease = lease_seconds + 10

    def of_node(name):
        def daemon(verb):
            return lambda: getattr(podnic.daemons[name], verb)()  # A power cut replaces it.

        cut, mend = partial(cluster.partition, name), partial(cluster.heal, name)
        return [
            Fault("kill a daemon", daemon("kill"), daemon("start"), 2),
            Fault("pause a daemon", daemon("pause"), daemon("resume"), past_a_lease),
            Fault("partition a node", cut, mend, past_a_lease),
        ] + [power.fault(name, past_a_lease)] * (name in power.nodes)

    def alone(fault):
        """A node cannot boot without the API server."""

        def begin():
            power.booting.acquire()
            fault.begin()

        def end():
            try:
                fault.end()
            finally:
                power.booting.release()

        return fault._replace(begin=begin, end=end)

    def start_api_server():
        plane.start()
        # As when it loses its lease. Else it backs off for up to a minute, and makes no pods.
        cluster.controller_manager.kill()
        cluster.controller_manager.start()

    return [
        *map(of_node, cluster.nodes),
        [
            Fault("kill the controller", controller.kill, controller.start, 5),
            Fault("pause the controller", controller.pause, controller.resume, 20),
        ],
        [
            alone(Fault("kill the API server", plane.stop, start_api_server, 1)),
            alone(Fault("pause the API server", plane.pause, plane.resume, 8)),
        ],
    ]


class Pace(NamedTuple):
    calm: float
    """The mean seconds between two faults of one part."""
    longest: float = math.inf
    """No fault lasts longer."""
    repeats: bool = True
    """If not, each part has each of its faults once."""


class Storm:
    """Injects faults while it is entered."""

    def __init__(self, parts, random, pace):
        self.counts = collections.Counter()
        self._pace = pace
        self._kinds = {fault.kind for part in parts for fault in part}
        self._over = threading.Event()
        self._pool = ThreadPoolExecutor(len(parts) or 1)
        self._plans = [(part, Random(random.random())) for part in parts]

    @property
    def has_tried_every_kind(self):
        return self._kinds <= set(self.counts)

    def check(self):
        """Raises what went wrong in any part."""
        for each in self._running:
            if each.done():
                each.result()

    def __enter__(self):
        self._running = [self._pool.submit(self._plague, *plan) for plan in self._plans]
        return self

    def __exit__(self, *_):
        self._over.set()
        self._pool.shutdown()
        self.check()

    def _plague(self, faults, random):
        for _ in itertools.count() if self._pace.repeats else range(1):
            for fault in random.sample(faults, len(faults)):
                if self._over.wait(random.uniform(0, 2 * self._pace.calm)):
                    return
                fault.begin()
                self.counts[fault.kind] += 1
                seconds = random.uniform(fault.shortest, fault.longest)
                self._over.wait(min(seconds, self._pace.longest))
                fault.end()
