"""Calls to the cloud for each pod start and move, and podnic's own share of a move's time.

The cloud is the stand-in. Daemons, controller and links are real, except in the idle hour.
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from podnic.net.background import wait_until
from podnic.store.sqlite.store import SQLiteStore
from tests.bench.figures import Figure
from tests.support.cloud.lab import CloudLab
from tests.support.cloud.simulation import Simulation
from tests.support.waiting import eventually

NODES, BURST, STARTS, MOVES = "abcde", 50, 4, 12
JOB_SECONDS = 2.0
QUIET_SECONDS = 1.5 * JOB_SECONDS
STALL_SECONDS = 2.0


def calls_so_far(lab):
    return len(lab.cloud.gateway.requests)


def calls_once_quiet(lab):
    def is_quiet():
        before = calls_so_far(lab)
        time.sleep(QUIET_SECONDS)
        return calls_so_far(lab) == before

    eventually(is_quiet, timeout=180)
    return calls_so_far(lab)


def begin_add(lab, node, **args):
    sandbox = lab.fabric.add_sandbox()
    return sandbox, lab.nodes[node].begin("ADD", sandbox, args=args)


def cold_start(lab):
    before = calls_so_far(lab)
    begin_add(lab, "a", PODNIC_POOL="cold")[1].wait().checked()
    return calls_so_far(lab) - before


def warm_start(lab):
    """The calls that ADD waited for, and those that replace the spare."""
    before = calls_so_far(lab)
    with lab.cloud.account.lock:  # The cloud answers nothing, so an ADD that needs it must wait.
        _, adding = begin_add(lab, "a", PODNIC_POOL="warm")
        needed_no_answer = wait_until(lambda: adding.done, STALL_SECONDS)
    adding.wait().checked()
    waited_for = 0 if needed_no_answer else calls_so_far(lab) - before
    lab.await_spares("warm", 1)
    return waited_for, calls_so_far(lab) - before


def moves(lab):
    """For each: its calls, the seconds that the cloud's jobs ran, and the rest from DEL to ADD."""
    args = {"PODNIC_POOL": "cold", "PODNIC_CLAIM": "db"}
    sandbox, adding = begin_add(lab, "a", **args)
    adding.wait().checked()
    for old, new in ["ab", "ba"] * (MOVES // 2):
        before, began = calls_so_far(lab), time.monotonic()
        lab.nodes[old].delete(sandbox).checked()
        sandbox, adding = begin_add(lab, new, **args)
        adding.wait().checked()
        seconds = time.monotonic() - began
        jobs = (job for job in lab.cloud.account.jobs.values() if job.began > began)
        in_cloud = sum(job.ended - job.began for job in jobs)
        yield calls_so_far(lab) - before, in_cloud, seconds - in_cloud


def burst(lab):
    before = calls_so_far(lab)
    adds = [begin_add(lab, NODES[n % len(NODES)], PODNIC_POOL="cold")[1] for n in range(BURST)]
    assert len({adding.wait().checked().mac for adding in adds}) == BURST
    return calls_once_quiet(lab) - before


def idle_hour():
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(SQLiteStore(Path(directory, "store.db"))) as store,
        Simulation(store, Path(directory), nodes=NODES, warm=2) as sim,
    ):
        pods = [sim.begin(f"web-{n}", NODES[n % len(NODES)]) for n in range(BURST)]
        sim.wait(lambda: all(pod.link for pod in pods))
        sim.run(120)
        before = sim.mark()
        sim.run(3600)
        return sim.mark() - before


def run(progress):
    progress(f"starting {len(NODES)} VMs")
    with CloudLab(NODES, JOB_SECONDS) as lab:
        lab.add_network("cold", 50, 149)
        lab.add_network("warm", 150, 199, warm=1)
        lab.await_spares("warm", 1)
        calls_once_quiet(lab)
        progress("starting pods")
        cold = [cold_start(lab) for _ in range(STARTS)]
        waited_for, refills = zip(*(warm_start(lab) for _ in range(STARTS)), strict=True)
        progress(f"{MOVES} moves")
        calls, in_cloud, own = zip(*moves(lab), strict=True)
        progress(f"a burst of {BURST} pods")
        in_burst = burst(lab)
    progress("an idle hour, on a simulated clock")
    return [
        Figure(
            "Cloud: a warm start's critical path, at worst", "calls", [max(waited_for)], at_most=0
        ),
        Figure("Cloud: replacing the warm NIC afterwards", "calls", refills),
        Figure("Cloud: a cold start", "calls", cold),
        Figure("Cloud: a move", "calls", calls),
        Figure("Cloud: a move, at worst", "calls", [max(calls)], at_most=8),
        Figure("Cloud: podnic's own share of a move", "s", own, "the cloud's two jobs", in_cloud),
        Figure(
            f"Cloud: {BURST} pods at once on {len(NODES)} VMs", "calls", [in_burst], at_most=149
        ),
        Figure(f"Cloud: an idle hour with {BURST} pods", "calls", [idle_hour()], at_most=99),
    ]
