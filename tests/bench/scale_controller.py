"""The controller's memory and start-up as claims are added, each with its Allocation and pod."""

import os
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

from tests.bench.figures import Figure
from tests.bench.footprint import cpu_clock, resident_megabytes
from tests.bench.scale_population import METERED, Population
from tests.support.waiting import eventually

SIZES = (1000, 5500, 10_000)
DEPARTMENTS = 3
LINEAR = 1.25
"""How much more the second step may cost than the first, which is as long."""


class Cost(NamedTuple):
    megabytes: float
    cpu_seconds: float
    seconds: float


@contextmanager
def controller(population):
    """Its process, once every duty has read the store."""
    log = population.plane.directory / "controller.log"
    with log.open("w") as stderr:
        command = [*METERED, "controller", "--store=kubernetes"]
        env = os.environ | population.identity("controller")
        process = subprocess.Popen(command, env=env, stderr=stderr)
    try:
        eventually(lambda: log.read_text().count("started the ") == DEPARTMENTS, timeout=180)
        yield process
    finally:
        process.terminate()
        process.wait(60)


def cpu_once_quiet(process):
    clock = cpu_clock(process.pid)

    def quiet():
        before = time.clock_gettime(clock)
        time.sleep(1)
        return time.clock_gettime(clock) - before < 0.05 and before

    return eventually(quiet, timeout=180)


def cost_at(population, claims):
    population.grow_to(claims)
    began = time.perf_counter()
    with controller(population) as process:
        seconds = time.perf_counter() - began
        cpu_seconds = cpu_once_quiet(process)
        # It has counted them all, and taken none for an orphan. One more is the original.
        eventually(lambda: population.api.get("IPPool", "blue")["status"]["used"] == claims + 1)
        return Cost(resident_megabytes(process.pid), cpu_seconds, seconds)


def run(progress):
    costs = []
    with Population() as population:
        for claims in SIZES:
            progress(f"starting the controller with {claims:,} claims")
            costs.append(cost_at(population, claims))
    few, more, most = SIZES
    figures = []
    for what, unit, field in (("memory", "MB", "megabytes"), ("CPU to start", "s", "cpu_seconds")):
        first, second, third = (getattr(cost, field) for cost in costs)
        figures += [
            Figure(f"Controller's {what}, {most:,} claims", unit, [third], f"{few:,}", [first], 10),
            Figure(
                f"Controller's {what}: growth from {more:,} to {most:,}",
                unit,
                [third - second],
                f"from {few:,} to {more:,}",
                [second - first],
                at_most=LINEAR,
            ),
        ]
    waits = [costs[-1].seconds], f"{few:,}", [costs[0].seconds]
    return [*figures, Figure(f"Controller's start-up, {most:,} claims", "s", *waits, at_most=10)]
