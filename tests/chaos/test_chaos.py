"""A short round of hack/chaos, and proof that its observers see what they look for."""

import pytest

from tests.chaos.leaks import inventory, leaks
from tests.chaos.rounds import play
from tests.support.cluster import address_of, pod, soon
from tests.support.cluster_observers import WireObserver


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="")
    lab.podnic.start()
    return lab


@pytest.mark.timeout(900)
def test_a_round_of_chaos_leaves_no_duplicate_no_leak_and_no_changed_address(lab, full):
    report = play(lab, seed=1, seconds=240 if full else 20, moves=10**6, replicas=2, calm=3)
    print(report)
    assert report.violations == []
    assert sum(report.moves.values()) > 0
    assert len(report.faults) >= 4
    assert report.holds_seen > sum(report.moves.values())
    assert report.answers_seen > 0


def test_the_observers_report_a_second_holder_and_what_it_leaves_behind(lab):
    tenant, n2 = lab.tenant(), lab.cluster.nodes["n2"]
    before = inventory(lab)
    tenant.apply(pod("victim", node="n1"))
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
