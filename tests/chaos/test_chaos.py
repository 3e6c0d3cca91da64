"""A short round of hack/chaos, and proof that its observers see what they look for."""

from random import Random

import pytest

from podnic.lab.cluster.programs import Service
from tests.chaos.crashes import crashes
from tests.chaos.faults import Pace
from tests.chaos.leaks import inventory, leaks
from tests.chaos.mistakes import MISTAKES
from tests.chaos.rounds import play, start
from tests.chaos.workloads import Workloads
from tests.support.cluster.observers import WireObserver
from tests.support.cluster.tenants import address_of, pod, soon


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="")
    start(lab)
    return lab


@pytest.mark.timeout(900)
def test_a_round_of_chaos_leaves_no_duplicate_no_leak_and_no_changed_address(lab):
    moves, pace = 12, Pace(calm=1.5, longest=2, repeats=False)
    report = play(lab, seed=1, seconds=500, moves=moves, replicas=2, pace=pace)
    print(report)
    assert report.violations == []
    assert sum(report.moves.values()) >= moves
    assert len(report.faults) == 8
    assert report.holds_seen > sum(report.moves.values())
    assert report.answers_seen > 0


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_a_careless_operator_causes_no_duplicate_no_leak_and_no_changed_address(lab):
    moves, careless = 12, Pace(calm=0, repeats=False)
    report = play(lab, seed=1, seconds=800, moves=moves, replicas=1, pace=None, careless=careless)
    print(report)
    assert report.violations == []
    assert sum(report.moves.values()) >= moves
    assert report.mistakes.keys() == MISTAKES.keys()
    assert report.rivals_refused >= len(MISTAKES)


def test_the_observers_report_a_second_holder_and_what_it_leaves_behind(lab):
    tenant, n2 = lab.tenant(), lab.cluster.nodes["n2"]
    before = inventory(lab)
    tenant.apply(pod("victim", nodeName="n1"))
    victim = tenant.ready("victim")
    address, mac = address_of(victim), lab.identity(victim).mac

    with WireObserver(lab.cluster.router, [address]) as wire:
        soon(lambda: wire.answers > 2)
        assert (wire.duplicates, lab.observer.duplicates) == (set(), set())
        n2.run("ip", "netns", "add", "impostor")
        n2.run("ip", "link", "set", "nic7", "netns", "impostor", "address", mac)
        n2.run("ip", "-netns", "impostor", "address", "add", f"{address}/16", "dev", "nic7")
        n2.run("ip", "-netns", "impostor", "link", "set", "nic7", "up")
        assert soon(lambda: wire.duplicates) == {address}
    ((duplicated, _, second),) = soon(lambda: lab.observer.duplicates)
    assert (duplicated, second) == (address, "n2/impostor")

    found = "\n".join(leaks(lab, before))
    for leak in ("left: Allocation", "left: NICClaim", "left: n1: link", "lost: n2: link nic7"):
        assert leak in found
    n2.run("ip", "-netns", "impostor", "address", "flush", "dev", "nic7")
    lab.observer.duplicates.clear()


def test_a_changed_address_is_reported(lab):
    load = Workloads(lab, Random(1), replicas=1, lease_seconds=60)
    soon(load.settled)
    assert load.changed == []

    pool = load.pools["macvlan"]
    (other,) = {pool.address(1), pool.address(2)} - {*load.identities["macvlan-0"].addresses}
    renumbered = {"metadata": {"annotations": {"podnic.io/ip": other}}}
    load.tenant.delete("NICClaim", "macvlan-0.podnic.eth0")
    load.tenant.patch("StatefulSet", "macvlan", {"spec": {"template": renumbered}})
    soon(lambda: load.settled() and load.changed)
    (change,) = load.changed
    assert change.startswith("macvlan-0 had")


def test_a_daemon_that_exits_is_reported(lab):
    command = [*lab.podnic.daemons["n1"].command, "--service-cidr=nonsense"]
    failing = Service(command, lab.cluster.directory / "failing.log", forks=True)
    failing.start()
    soon(lambda: not failing.running)
    assert any("nonsense" in crash for crash in crashes([failing]))
