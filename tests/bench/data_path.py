"""TCP from a pod, beside the same link set up by hand.

A machine's speed drifts within seconds, so the pods take short turns, and each is compared with the
others of its turn. A second link made by hand shows how small a difference the method can resolve.
"""

import itertools
import json
import re
import signal
import statistics
import subprocess
import time
from collections import defaultdict

from tests.bench.contenders import Podnic, arena
from tests.bench.figures import Figure
from tests.support.tools import tool
from tests.support.waiting import eventually

ROUNDS = 10
SHORT_TRANSFERS = 20
"""In each round."""
TURN_SECONDS, CLIENT_SECONDS = 0.004, 60
PEER = "a macvlan link made by hand"
TARGETS = {"service path off": 0.98, "service path on": 0.98, "a second link made by hand": None}
IPERF_PORT = "5201"
SOCKPERF_PORTS = [str(11111 + number) for number in range(len(TARGETS) + 1)]
# On two cores, waking the other end costs more than the path, and varies twofold from run to run.
ONE_CORE = ("taskset", "--cpu-list", "1")


def gigabits(pods, server):
    command = (tool("iperf3"), "--json", "-c", server, "-p", IPERF_PORT, "-n", "100M")
    reports = (json.loads(pod.run(*ONE_CORE, *command).stdout) for pod in pods)
    return [report["end"]["sum_received"]["bits_per_second"] / 1e9 for report in reports]


def round_trips(pods, server):
    """Thousands a second, from the median one. sockperf has no short run, so all run at once."""
    # It discards thousands of round trips as a warm-up. A pause would miscalibrate its own clock.
    command = (tool("sockperf"), "ping-pong", "--tcp", "--full-rtt", "--no-rdtsc", "-t", "3")
    clients = [
        pod.spawn(*ONE_CORE, *command, "-i", server, "-p", port, stdout=subprocess.PIPE, text=True)
        for pod, port in zip(pods, SOCKPERF_PORTS, strict=True)
    ]
    run_one_at_a_time(clients)
    medians = (re.search(r"percentile 50\.000 =\s*([\d.]+)", x.stdout.read()) for x in clients)
    return [1000 / float(median[1]) for median in medians]


def run_one_at_a_time(processes):
    """Until all have ended. A pause spoils one round trip, which does not move the median."""
    deadline = time.monotonic() + CLIENT_SECONDS
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    for process in itertools.cycle(processes):
        if all(each.poll() is not None for each in processes):
            return
        assert time.monotonic() < deadline, "sockperf hangs"
        process.send_signal(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        process.send_signal(signal.SIGSTOP)


MEASURES = {gigabits: ("TCP throughput", "Gbit/s"), round_trips: ("TCP round trips", "k/s")}


def start_servers(host):
    quiet = {"stdout": subprocess.DEVNULL}
    host.spawn(*ONE_CORE, tool("iperf3"), "-s", "-p", IPERF_PORT, **quiet)
    for port in SOCKPERF_PORTS:
        host.spawn(*ONE_CORE, tool("sockperf"), "server", "--tcp", "-p", port, **quiet)
    ports = (IPERF_PORT, *SOCKPERF_PORTS)
    eventually(lambda: all(f":{port} " in host.run("ss", "-Hltn").stdout for port in ports))


def by_hand(site, node, number):
    pod = site.fabric.add_sandbox("by-hand")
    node.host.ip(f"link add link eth0 name net0 netns {pod.path} type macvlan mode bridge")
    pod.ip("link set net0 up", f"address add 192.0.2.{200 + number}/24 dev net0")
    return pod


def by_podnic(site, node, **config):
    pod = site.fabric.add_sandbox()
    Podnic(node, **config).call("ADD", pod)
    return pod


def new_pods(site, node, number):
    """For each round, since two namespaces that are set up alike can differ by a percent."""
    pods = (
        by_podnic(site, node),
        by_podnic(site, node, serviceCIDRs=["10.96.0.0/16"]),
        by_hand(site, node, 2 * number),
        by_hand(site, node, 2 * number + 1),
    )
    return dict(zip((*TARGETS, PEER), pods, strict=True))


def at_one_speed(turns):
    """Each pod's samples, scaled as if the machine had run at its median speed in every turn."""
    speeds = [statistics.geometric_mean(turn.values()) for turn in turns]
    usual = statistics.median(speeds)
    return {
        name: [turn[name] * usual / speed for turn, speed in zip(turns, speeds, strict=True)]
        for name in turns[0]
    }


def run(progress):
    turns = defaultdict(list)
    orders = itertools.cycle(itertools.permutations((*TARGETS, PEER)))
    with arena("macvlan") as site:
        node, server = site.start("a"), site.fabric.neighbour
        start_servers(server)
        for number in range(ROUNDS):
            progress(f"round {number + 1} of {ROUNDS}")
            pods = new_pods(site, node, number)
            for measure in (*[gigabits] * SHORT_TRANSFERS, round_trips):
                order = next(orders)
                results = measure([pods[name] for name in order], server.ipv4)
                turns[measure].append(dict(zip(order, results, strict=True)))
    figures = []
    for measure, (title, unit) in MEASURES.items():
        samples = at_one_speed(turns[measure])
        figures += [
            Figure(f"{title}, {name}", unit, samples[name], PEER, samples[PEER], at_least=target)
            for name, target in TARGETS.items()
        ]
    return figures
