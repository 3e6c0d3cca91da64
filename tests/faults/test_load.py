"""A long life and a sudden crowd: the daemon stays the same size, and loses no call."""

import os
import resource
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from podnic.lab.fabric import GATEWAY_V4
from podnic.lab.node import PODNIC
from podnic.lab.traffic import Worker
from podnic.node.attach.waiting import MAX_WAITING
from podnic.node.server.grpc_server import WORKERS
from tests.faults.rig import SERVICES
from tests.support.node.site import named
from tests.support.objects import pool, vxnet
from tests.support.waiting import eventually

BURST = 500
PATIENCE = 280
OTHER_THREADS = 80
"""gRPC's own, the loops, and those that wait for the kernel."""
MEGABYTE = 1024
OPENED_LATE = 3, 6
"""Threads and descriptors that come once, such as pyroute2's at its first use."""


def status(node, field):
    lines = Path(f"/proc/{node.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def handles(node):
    return status(node, "Threads"), len(os.listdir(f"/proc/{node.process.pid}/fd"))


def live_and_die(site, node, number):
    """Mostly plain pods, with a share of the other paths."""
    options = {0: {"config": SERVICES}, 1: named(f"db{number % 50}")}.get(number % 10, {})
    with site.fabric.add_sandbox() as pod:
        if number % 10 == 2:
            assert node.add(pod, args={"PODNIC_POOL": "missing"}).code == 7
        node.add(pod, **options).checked()
        node.delete(pod, **options).checked()


@pytest.mark.timeout(1800)
def test_ten_thousand_pods_leave_the_daemon_as_it_was_after_a_hundred(site, full):
    site.network()
    a, pairs = site.start("a"), 10_000 if full else 200

    def churn(numbers, at_once):
        with ThreadPoolExecutor(at_once) as runtime:
            list(runtime.map(lambda number: live_and_die(site, a, number), numbers))

    # Workers and sockets are made on demand and kept, so the first pods come in a larger crowd.
    churn(range(100), at_once=25)
    threads, descriptors = handles(a)
    memory = [status(a, "RssAnon")]
    tenth = (pairs - 100) // 10
    for first in range(100, pairs, tenth):
        churn(range(first, first + tenth), at_once=5)
        memory.append(status(a, "RssAnon"))
        print(f"{first + tenth} pods: {memory[-1]} kB, threads and descriptors {handles(a)}")

    most = threads + OPENED_LATE[0], descriptors + OPENED_LATE[1]
    eventually(lambda: (now := handles(a))[0] <= most[0] and now[1] <= most[1])
    print(f"100 pods: {memory[0]} kB, threads and descriptors {threads, descriptors}")
    assert memory[-1] - memory[5] < 2 * MEGABYTE
    assert memory[-1] - memory[0] < 10 * MEGABYTE  # SQLite's caches fill.
    assert (len(site.allocated()), site.attachments(a)) == (5, [])


@pytest.fixture
def crowd(site):
    """A daemon, and 500 sandboxes that it has room for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    ranges = [{"startIP": "192.0.0.1", "endIP": "192.0.1.255"}]
    site.apply(
        vxnet(), pool(subnet="192.0.0.0/22", gateway=GATEWAY_V4, ranges=ranges, default=True)
    )
    a = site.start("a", command=["prlimit", "--nofile=256:", *PODNIC])  # It must raise this.
    yield a, [site.fabric.add_sandbox() for _ in range(BURST)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def all_at_once(node, verb, pods, **options):
    node.process.send_signal(signal.SIGSTOP)
    calls = [node.begin(verb, pod, config={"timeoutSeconds": PATIENCE}, **options) for pod in pods]
    node.process.send_signal(signal.SIGCONT)
    return calls


@pytest.mark.timeout(3 * PATIENCE)
def test_a_burst_of_500_calls_queues_behind_a_bounded_number_of_threads(site, crowd):
    (a, pods), threads = crowd, []
    with Worker(lambda: (threads.append(status(a, "Threads")), time.sleep(0.01))):
        added = [call.wait(PATIENCE).checked() for call in all_at_once(a, "ADD", pods)]
        assert [pod.addresses() for pod in pods] == [set(each.addresses) for each in added]
        assert len({each.addresses[0] for each in added}) == BURST
        deleted = [call.wait(PATIENCE).checked() for call in all_at_once(a, "DEL", pods)]
    slowest = [round(max(each.seconds for each in calls), 1) for calls in (added, deleted)]
    print(f"at most {max(threads)} threads; the slowest ADD and DEL took {slowest} s")
    assert max(threads) <= WORKERS + OTHER_THREADS
    assert (site.allocated(), site.claims()) == ([], [])


@pytest.mark.full
def test_500_adds_for_one_held_claim_do_not_starve_the_del_that_they_wait_for(site, crowd):
    a, (holder, *pods) = crowd
    a.add(holder, **named("db")).checked()
    calls = all_at_once(a, "ADD", pods, **named("db"))
    eventually(lambda: sum(not call.done for call in calls) == MAX_WAITING, timeout=200)
    site.await_waiting(a, MAX_WAITING)
    refused = [call.wait() for call in calls if call.done]
    assert Counter((each.code, "are waiting already" in each.message) for each in refused) == {
        (11, True): BURST - 1 - MAX_WAITING
    }
    a.delete(holder).checked()
    eventually(lambda: sum(not call.done for call in calls) == MAX_WAITING - 1)
    assert sum(bool(pod.addresses()) for pod in pods) == 1
    for call in calls:
        call.kill()
