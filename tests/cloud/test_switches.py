"""podnic under each setting of what nobody has checked against the live service.

The switches about dead VMs are in test_dead_vms.py, and MAC binding is in test_wire.py.
"""

import pytest

from podnic.lab.qingcloud.switches import Limits, Switches
from tests.support.cloud.simulation import CLOUD_ID
from tests.support.controller import edit

ELSEWHERE = {"detach_from_down_vm", "terminating_a_vm"}


def settings(*names, sample=1):
    """Without --full, only one in `sample` runs."""
    chosen = [each for each in Switches.alternatives() if not names or each.keys() & set(names)]
    return [
        pytest.param(
            Switches(**each),
            id=str(each).strip("{}"),
            marks=[pytest.mark.full] if number % sample else [],
        )
        for number, each in enumerate(chosen)
        if not each.keys() & ELSEWHERE
    ]


@pytest.mark.parametrize("switches", settings(sample=3))
def test_pods_start_swap_nodes_and_end(simulate, switches):
    sim = simulate(switches=switches, job_seconds=1)
    sim.network.occupied.add("192.0.2.77")
    wishes = {"x": {"ips": ["192.0.2.77", "192.0.2.78"]}, "y": {}, "z": {}}
    seen = []
    for nodes in ("aab", "bba"):
        # A lost reply brings on the looks in mid-job, and the repeats, that some switches change.
        sim.cloud.inject("AttachNics", http_status=0, applied=True)
        pods = [
            sim.begin(name, node, **wishes[name]) for name, node in zip("xyz", nodes, strict=True)
        ]
        sim.wait(lambda pods=pods: all(pod.link for pod in pods))
        nics = [sim.cloud.account.nics[pod.link] for pod in pods]
        assert [nic.vm for nic in nics] == [f"i-{node}" for node in nodes]
        assert [nic.address for nic in nics] == [str(sim.claim(name).ips[0]) for name in "xyz"]
        seen.append([(nic.id, nic.address) for nic in nics])
        for name in "xyz":
            sim.stop(name)
    assert seen[0] == seen[1]
    sim.cloud.delete_in_console(pods[0].link)
    for name in "xyz":
        sim.delete_claim(name)
    sim.wait(lambda: not sim.nics())
    sim.assert_consistent()


@pytest.mark.parametrize("switches", settings("wrong_state_code", "concurrent_jobs"))
def test_a_job_that_outlasts_podnics_patience_is_not_doubled(simulate, switches):
    sim = simulate(switches=switches, job_seconds=200)
    first = sim.begin("x", "a")
    sim.run(40)
    second = sim.begin("y", "a")
    sim.wait(lambda: first.link and second.link)
    sim.assert_consistent()


@pytest.mark.parametrize("switches", settings("full_code"))
def test_a_vm_that_others_fill_unseen_is_reported(simulate, switches):
    sim = simulate(switches=switches, limits=Limits(nics_per_vm=2))
    sim.run(1)
    theirs = sim.cloud.add_nic(CLOUD_ID, "theirs", vm="i-a")
    pod = sim.begin("db", "a")
    sim.wait(lambda: sim.blocker(sim.claim("db")))
    assert f"code {switches.full_code}" in sim.blocker(sim.claim("db")).message
    sim.start("other", "b")
    sim.cloud.detach_in_console(theirs.id)
    sim.wait(lambda: pod.link)


@pytest.mark.parametrize("switches", [Switches(), *settings("quota_resets", "quota_scope")])
def test_a_request_quota_that_others_use_up_is_waited_out(simulate, switches):
    sim = simulate(switches=switches)
    sim.start("db", "a")
    sim.stop("db")
    sim.cloud.account.limits = Limits(requests_per_hour=sim.mark())
    pod, before = sim.begin("db", "b"), sim.mark()
    sim.run(1800)
    assert "code 2500" in sim.blocker(sim.claim("db")).message
    assert sim.mark() - before < 25
    sim.cloud.account.limits = Limits()
    sim.wait(lambda: pod.link)


def test_a_nic_that_cannot_cross_zones_is_kept_for_its_own(simulate):
    sim = simulate(switches=Switches(cross_zone_moves=False))
    sim.cloud.account.vms["i-b"].zone = "lab2"
    link = sim.start("db", "a").link
    sim.stop("db")
    sim.begin("db", "b")
    sim.wait(lambda: sim.blocker(sim.claim("db")))
    assert "is in another zone" in sim.blocker(sim.claim("db")).message
    assert sim.move("db", "a").link == link


@pytest.mark.parametrize("next_node", ["a", "b"])
@pytest.mark.parametrize("new_leader", [False, True])
def test_a_lost_address_that_describe_hides_is_set_back_before_a_pod_starts(
    simulate, next_node, new_leader
):
    sim = simulate(switches=Switches(address_survives_move=False, status_mid_job="new"))
    nic = sim.cloud.account.nics[sim.start("db", "a").link]
    address = nic.address
    sim.cloud.account.lag_seconds = 3  # So the look after a detach shows the middle of its job.
    for node in (next_node, "a" if next_node == "b" else "b"):
        sim.stop("db")
        edit(sim.store, sim.nic_of("db"), lambda each: each.with_spec(node=""))
        sim.wait(lambda: sim.nic_of("db").status.phase == "Detached")
        pod = sim.begin("db", node)
        sim.wait(lambda: sim.nic_of("db").status.phase == "Attaching")
        if new_leader:
            sim.restart()
        sim.wait(lambda pod=pod: pod.link)
        assert (nic.address, nic.vm) == (address, f"i-{node}")
    sim.assert_consistent()


def test_a_sighting_from_before_a_detach_does_not_vouch_for_the_address(simulate):
    sim = simulate(switches=Switches(address_survives_move=False), job_seconds=1)
    nic = sim.cloud.account.nics[sim.start("db", "a").link]
    address = nic.address
    sim.stop("db")
    sim.run(10)
    sim.cloud.account.lag_seconds = 9
    sim.begin("db", "b")
    sim.wait(lambda: sim.nic_of("db").status.phase == "Detached")
    sim.move("db", "a")
    assert nic.address == address


def test_a_sighting_on_the_old_vm_does_not_show_that_addresses_survive(simulate):
    sim = simulate(switches=Switches(address_survives_move=False))
    nic = sim.cloud.account.nics[sim.start("db", "a").link]
    address = nic.address
    sim.run(40)
    sim.cloud.account.lag_seconds = 30
    sim.move("db", "b")
    assert nic.address == address


def test_only_the_first_move_checks_that_the_address_survived(simulate):
    sim = simulate()
    sim.start("db", "a")
    sim.move("db", "b")
    before = sim.mark()
    sim.move("db", "a")
    assert sim.cloud.calls(before)["DescribeNics"] == 1
