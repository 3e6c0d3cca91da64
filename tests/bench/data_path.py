"""TCP from a pod, beside the same link set up by hand."""

import json
import re
import subprocess
from collections import defaultdict

from tests.bench.contenders import Podnic, arena
from tests.bench.figures import Figure
from tests.support.tools import tool
from tests.support.waiting import eventually

ROUNDS = 20
SHORT_TRANSFERS = 10
"""In each round. A machine's speed drifts within seconds, so short turns compare best."""
IPERF_PORT, SOCKPERF_PORT = "5201", "11111"
# On two cores, waking the other end costs more than the path, and varies twofold from run to run.
ONE_CORE = ("taskset", "--cpu-list", "1")


def gigabits(pod, server):
    command = (tool("iperf3"), "--json", "-c", server, "-p", IPERF_PORT, "-n", "100M")
    report = json.loads(pod.run(*ONE_CORE, *command).stdout)
    return report["end"]["sum_received"]["bits_per_second"] / 1e9


def round_trips(pod, server):
    """Thousands a second, from the median one."""
    command = (tool("sockperf"), "ping-pong", "--tcp", "--full-rtt", "-t", "1")
    report = pod.run(*ONE_CORE, *command, "-i", server, "-p", SOCKPERF_PORT).stdout
    return 1000 / float(re.search(r"percentile 50\.000 =\s*([\d.]+)", report)[1])


MEASURES = {gigabits: ("TCP throughput", "Gbit/s"), round_trips: ("TCP round trips", "k/s")}


def start_servers(host):
    quiet = {"stdout": subprocess.DEVNULL}
    host.spawn(*ONE_CORE, tool("iperf3"), "-s", "-p", IPERF_PORT, **quiet)
    host.spawn(*ONE_CORE, tool("sockperf"), "server", "--tcp", "-p", SOCKPERF_PORT, **quiet)
    eventually(lambda: len(host.run("ss", "-Hltn").stdout.splitlines()) == 2)


def by_hand(site, node):
    pod = site.fabric.add_sandbox("by-hand")
    node.host.ip(f"link add link eth0 name net0 netns {pod.path} type macvlan mode bridge")
    pod.ip("link set net0 up", "address add 192.0.2.200/24 dev net0")
    return pod


def run(progress):
    samples = defaultdict(list)
    with arena("macvlan") as site:
        node, server = site.start("a"), site.fabric.neighbour
        start_servers(server)
        pods = {state: site.fabric.add_sandbox() for state in ("off", "on")}
        Podnic(node).call("ADD", pods["off"])
        Podnic(node, serviceCIDRs=["10.96.0.0/16"]).call("ADD", pods["on"])
        order = [*pods.values(), plain := by_hand(site, node)]
        for number in range(ROUNDS):
            progress(f"round {number + 1} of {ROUNDS}")
            for measure in (*[gigabits] * SHORT_TRANSFERS, round_trips):
                order = [*order[1:], order[0]]
                for pod in order:
                    samples[measure, pod].append(measure(pod, server.ipv4))
    return [
        Figure(
            f"{name}, service path {state}",
            unit,
            samples[measure, pod],
            "a macvlan link made by hand",
            samples[measure, plain],
            at_least=0.98,
        )
        for measure, (name, unit) in MEASURES.items()
        for state, pod in pods.items()
    ]
