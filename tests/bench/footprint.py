"""A daemon with 250 pods on the Kubernetes store: memory, idle CPU, and time to restart."""

import re
import time
from pathlib import Path

from tests.bench.api_calls import api_arena, bind_pod, kubelet_arguments
from tests.bench.contenders import Podnic
from tests.bench.figures import Figure
from tests.support.objects import pool, vxnet
from tests.support.waiting import eventually

PODS, AT_ONCE = 250, 10
IDLE_SECONDS = 60
"""Long enough for every periodic job to run."""
RESTARTS = 5


def resident_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def cpu_clock(pid):
    return (~pid << 3) | 2  # What clock_getcpuclockid(3) returns.


def idle_percent(pid):
    clock = cpu_clock(pid)
    before = time.clock_gettime(clock)
    time.sleep(IDLE_SECONDS)
    return (time.clock_gettime(clock) - before) / IDLE_SECONDS * 100


def restart_seconds(node):
    """From SIGTERM until STATUS succeeds."""
    started = time.perf_counter()
    node.stop()
    node.start(wait=False)
    eventually(lambda: node.status().ok, interval=0.02)
    return time.perf_counter() - started


def run(progress):
    progress("starting etcd and kube-apiserver")
    with api_arena() as (site, control_plane):
        site.apply(vxnet(), pool(subnet="10.1.0.0/16", gateway="10.1.0.1", default=True))
        node = site.start("a")
        progress(f"adding {PODS} pods")
        for first in range(0, PODS, AT_ONCE):
            names = (f"pod-{first + each}" for each in range(AT_ONCE))
            pods = [bind_pod(site, control_plane, name) for name in names]
            Podnic(node, kubelet_arguments).call("ADD", *pods)
        progress(f"idling for {IDLE_SECONDS} s")
        idle = idle_percent(node.process.pid)
        resident = resident_megabytes(node.process.pid)
        progress("restarting")
        restarts = [restart_seconds(node) for _ in range(RESTARTS)]
        assert len(site.attachments(node)) == PODS
    return [
        Figure(f"Daemon with {PODS} pods: resident memory", "MB", [resident], at_most=110),
        Figure(f"Daemon with {PODS} pods: idle", "% of a core", [idle], at_most=1),
        Figure(f"Daemon with {PODS} pods: SIGTERM until it serves again", "s", restarts, at_most=2),
    ]
