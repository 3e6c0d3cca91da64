"""A confirmed detach ends the hold of a VM that cannot speak, and nothing less does."""

import pytest

from podnic.controller.fencing import end_hold
from podnic.lab.qingcloud.switches import Switches
from podnic.model.kube.pod import Pod


def test_the_hold_ends_once_the_pod_is_gone_and_the_nic_detached(kube_store, simulate):
    sim = simulate()
    link = sim.start_with_pod("db", "a").link
    sim.lose_vm("a")
    sim.want("db", "b")
    sim.wait(lambda: sim.nic_of("db").status.job)
    assert sim.claim("db").status.holder.node == "a"
    sim.wait(lambda: not sim.claim("db").status.holder)
    assert sim.kernels.links.get(link) != "i-a"
    assert sim.claim("db").status.history[-1].ended_by == "CloudDetached"
    assert sim.start("db", "b").link == link
    sim.assert_consistent()


def test_a_pod_that_is_only_terminating_keeps_its_nic(kube_store, simulate):
    sim = simulate()
    sim.start_with_pod("db", "a", grace=30)
    sim.cloud.account.vms["i-a"].hung = True
    kube_store.delete(kube_store.get(Pod, "db", "default"))
    assert kube_store.get(Pod, "db", "default").deleting
    sim.want("db", "b")
    sim.run(400)
    assert "DetachNics" not in sim.writes()
    assert sim.claim("db").status.holder.node == "a"


def test_a_pod_that_a_stale_watch_has_missed_keeps_its_nic(kube_store, simulate):
    sim = simulate()
    sim.start_with_pod("db", "a")
    sim.watched = lambda kind: [] if kind is Pod else kube_store.list(kind)
    sim.want("db", "b")
    sim.run(100)
    assert "DetachNics" not in sim.writes()
    assert sim.claim("db").status.holder.node == "a"


def test_a_cloudnic_that_is_being_rebuilt_is_no_proof_of_a_detach(kube_store, simulate):
    sim = simulate()
    link = sim.start_with_pod("db", "a").link
    kube_store.delete(kube_store.update(sim.nic_of("db").with_metadata(finalizers=())))
    sim.lose_vm("a")
    sim.want("db", "b")
    sim.restart()
    sim.wait(lambda: not sim.claim("db").status.holder)
    assert sim.kernels.links.get(link) != "i-a"


def test_without_kubernetes_only_the_operator_can_end_the_hold(simulate):
    sim = simulate()
    link = sim.start("db", "a", pod="db").link
    sim.cloud.account.vms["i-a"].hung = True
    sim.want("db", "b")
    sim.run(400)
    assert "DetachNics" not in sim.writes()
    end_hold(sim.store, sim.claim("db"), "Forced")
    assert sim.start("db", "b").link == link


def test_an_unretained_claim_of_a_dead_vm_leaks_nothing(kube_store, simulate):
    sim = simulate()
    sim.start_with_pod("web", "a", retain="never")
    sim.lose_vm("a")
    sim.wait(lambda: not sim.nics())
    assert sim.claim("web") is None
    sim.assert_consistent()


@pytest.mark.parametrize("behaviour", ["refused", "fails", "hangs"])
def test_a_detach_that_does_not_happen_ends_no_hold(kube_store, simulate, behaviour):
    sim = simulate(switches=Switches(detach_from_down_vm=behaviour))
    link = sim.start_with_pod("db", "a").link
    sim.lose_vm("a")
    sim.want("db", "b")
    before = sim.mark()
    sim.run(150)
    assert sim.claim("db").status.holder.node == "a"
    assert "i-a" in sim.blocker(sim.claim("db")).message
    assert sim.mark() - before < 70
    sim.cloud.account.vms["i-a"].hung = False
    sim.cloud.heal()
    assert sim.succeed("db", "b").link == link
    sim.assert_consistent()


@pytest.mark.parametrize("fate", ["frees", "deletes", "keeps"])
def test_a_terminated_vms_address_goes_to_the_next_pod(kube_store, simulate, fate):
    sim = simulate(switches=Switches(terminating_a_vm=fate))
    link = sim.start_with_pod("db", "a").link
    address = sim.nic_of("db").ip
    sim.lose_vm("a")
    sim.cloud.terminate("i-a")
    successor = sim.succeed("db", "b")
    assert (successor.link == link) == (fate != "deletes")
    assert [(nic.address, nic.vm) for nic in sim.our_nics()] == [(address, "i-b")]
    sim.assert_consistent()
