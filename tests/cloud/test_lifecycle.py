"""What the cloud controller does when nothing goes wrong."""

import random

import pytest

from podnic.ipam.claiming import deletion
from podnic.model.base import Metadata
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.providers.qingcloud.provider import QingCloudProvider
from tests.support import objects
from tests.support.cloud.simulation import CLOUD_ID
from tests.support.controller import edit

TWO_ADDRESSES = {"ranges": [{"startIP": "192.0.2.50", "endIP": "192.0.2.51"}]}


def fill(sim, vm, count):
    sim.cloud.add_vxnet("vxnet-other", "198.51.100.0/24")
    for number in range(count):
        sim.cloud.add_nic("vxnet-other", f"theirs-{number}", vm=vm)


def test_one_nic_is_made_moved_and_deleted(store, simulate):
    sim = simulate()
    sim.live_a_life()
    assert sim.writes() == {"CreateNics": 1, "AttachNics": 2, "DetachNics": 2, "DeleteNics": 1}
    assert store.list(Allocation) == []


@pytest.mark.parametrize("usual_seconds", [4, 15])
def test_no_move_takes_more_than_eight_calls_though_jobs_vary(simulate, usual_seconds):
    sim, chance = simulate(job_seconds=usual_seconds), random.Random(0)
    sim.start("db", "a")
    for node in "ba" * 4:
        sim.cloud.account.job_seconds = usual_seconds * chance.uniform(0.5, 1.5)
        before = sim.mark()
        sim.move("db", node)
        assert sim.mark() - before <= 8


def test_a_released_nic_stays_on_its_node(simulate):
    sim = simulate()
    first = sim.start("db", "a")
    sim.stop("db")
    before = sim.mark()
    sim.run(1000)
    assert sim.begin("db", "a").link == first.link
    assert sim.writes(before) == {}


def test_the_nic_travels_ahead_without_a_hold(simulate):
    sim = simulate()
    sim.start("db", "a")
    sim.stop("db")
    QingCloudProvider(None, sim.store, "b").prepare(sim.vxnet, sim.claim("db"))
    sim.wait(lambda: sim.nic_of("db").is_on("b"))
    assert sim.claim("db").status.holder is None


def test_a_held_nic_is_not_sent_for(simulate):
    sim = simulate()
    sim.start("db", "a")
    QingCloudProvider(None, sim.store, "b").prepare(sim.vxnet, sim.claim("db"))
    sim.run(400)
    assert "DetachNics" not in sim.writes()


def test_a_warm_start_waits_for_no_call_and_the_spare_is_replaced(store, simulate):
    sim = simulate(warm=2)
    sim.wait(lambda: sim.spares() == {"a": 2, "b": 2})
    before = sim.mark()
    assert sim.begin("web", "a", retain="never").link
    assert sim.mark() == before
    sim.wait(lambda: sim.spares() == {"a": 2, "b": 2})
    sim.stop("web")
    sim.wait(lambda: len(sim.nics()) == 4)
    sim.assert_consistent()


def test_a_surplus_spare_waits_for_the_next_pod(simulate):
    sim = simulate()
    first = sim.start("one", "a", retain="never")
    sim.stop("one")
    sim.run(30)
    assert sim.begin("two", "a", retain="never").link == first.link


def test_the_address_that_rested_longest_is_taken_first(simulate):
    sim = simulate()
    links = [sim.start(name, "a", retain="never").link for name in "xyz"]
    for name in "yzx":
        sim.stop(name)
        sim.run(1)
    assert sim.begin("next", "a").link == links[1]


def test_an_idle_cluster_makes_few_calls(simulate):
    sim = simulate(nodes="abcde", warm=1)
    sim.start("db", "a")
    sim.run(60)
    before = sim.mark()
    sim.run(3600)
    assert 0 < sim.mark() - before < 100
    assert sim.writes(before) == {}


def test_a_burst_is_batched(simulate):
    sim = simulate(nodes="abcde")
    pods = [sim.begin(f"web-{n}", "abcde"[n % 5], retain="never") for n in range(50)]
    sim.wait(lambda: all(pod.link for pod in pods))
    assert sim.writes()["CreateNics"] == 50
    assert sim.writes()["AttachNics"] <= 15
    assert sim.mark() < 150


def test_pods_on_one_vm_use_different_vxnets(simulate):
    sim = simulate()
    sim.cloud.add_vxnet("vxnet-two", "198.51.100.0/24")
    sim.store.create(objects.vxnet("two", qingcloud={"id": "vxnet-two"}))
    sim.store.create(objects.pool("red", vxnet="two", subnet="198.51.100.0/24"))
    sim.start("x", "a")
    sim.start("y", "a", pools=["red"])
    sim.start("z", "b", pools=["red"])
    placed = sorted((nic.vm, nic.network) for nic in sim.our_nics())
    assert placed == [("i-a", CLOUD_ID), ("i-a", "vxnet-two"), ("i-b", "vxnet-two")]


def test_a_full_pool_gives_another_nodes_spare(simulate):
    sim = simulate(warm=1, pool=TWO_ADDRESSES)
    sim.wait(lambda: sim.spares() == {"a": 1, "b": 1})
    sim.start("x", "a")
    sim.start("y", "a")
    third = sim.begin("z", "b")
    sim.wait(lambda: "pool blue is full" in third.error)
    assert sim.writes()["CreateNics"] == 2
    sim.stop("z")
    sim.assert_consistent()


def test_a_fixed_address_takes_the_spare_that_has_it(simulate):
    sim = simulate(warm=1)
    sim.wait(lambda: sim.spares() == {"a": 1, "b": 1})
    [spare] = (nic for nic in sim.nics() if nic.is_on("b"))
    assert sim.start("db", "a", ips=[spare.ip]).link == spare.status.nic_id
    rival = sim.begin("rival", "b", ips=[spare.ip])
    sim.wait(lambda: f"{spare.ip} is taken" in rival.error)


def test_a_spare_that_is_kept_for_a_preemptor_is_left(simulate):
    sim = simulate(nodes="a", warm=1)
    sim.wait(lambda: sim.spares() == {"a": 1})
    [spare], [allocation] = sim.nics(), sim.store.list(Allocation)
    heir = sim.store.create(objects.claim("heir"))
    sim.store.update(allocation.with_spec(next=heir.reference))
    assert sim.start("other", "a").link != spare.status.nic_id


def test_spares_and_then_idle_nics_give_way_on_a_full_vm(simulate):
    sim = simulate(nodes="a", warm=1)
    fill(sim, "i-a", 61)
    moving = [sim.start(name, "a") for name in "xy"]
    assert sim.findings().slots_of("a") == 2
    assert sim.spares() == {}
    sim.stop("x")
    sim.start("z", "a")
    assert sim.nic_of("x").status.phase == "Detached"
    waiting = sim.begin("x", "a")
    sim.wait(lambda: sim.blocker(sim.claim("x")))
    assert "no free NIC slot" in sim.blocker(sim.claim("x")).message
    sim.stop("z")
    sim.wait(lambda: waiting.link)
    assert waiting.link == moving[0].link
    sim.assert_consistent()


def test_a_spare_gives_way_to_a_nic_that_moves_in(simulate):
    sim = simulate(warm=1)
    fill(sim, "i-b", 62)
    sim.start("db", "a")
    sim.wait(lambda: sim.spares()["b"] == 1)
    sim.move("db", "b")
    sim.assert_consistent()
    assert sim.spares()["b"] == 0


def test_a_full_vxnet_is_respected_and_published(simulate):
    sim = simulate(warm=1)
    for number in range(250):
        sim.cloud.add_nic(CLOUD_ID, f"theirs-{number}")
    sim.start("x", "a")
    sim.start("y", "a")
    third = sim.begin("z", "b")
    sim.wait(lambda: "all its 252 NICs" in third.error)
    assert sim.findings().free_nics == 0
    assert sim.writes()["CreateNics"] == 2


def test_deleting_a_pool_deletes_its_spares(simulate):
    sim = simulate(warm=1)
    sim.wait(lambda: sim.spares() == {"a": 1, "b": 1})
    sim.store.delete(edit(sim.store, sim.pool, deletion.protected))
    sim.wait(lambda: not sim.nics())
    assert sim.cloud.nics() == sim.store.list(Allocation) == []


def test_a_deleted_cloudnic_serves_its_claim_to_the_end(simulate):
    sim = simulate()
    sim.start("db", "a")
    sim.store.delete(sim.nic_of("db"))
    sim.run(400)
    sim.move("db", "b")
    sim.stop("db")
    sim.delete_claim("db")
    sim.wait(lambda: not sim.store.list(CloudNIC), seconds=30)
    sim.assert_consistent()


def test_a_node_without_an_instance_id_is_named(simulate):
    sim = simulate()
    sim.store.create(NICNode(metadata=Metadata(name="metal")))
    sim.begin("db", "metal")
    sim.wait(lambda: sim.blocker(sim.claim("db")))
    assert "node metal has no instance id" in sim.blocker(sim.claim("db")).message
