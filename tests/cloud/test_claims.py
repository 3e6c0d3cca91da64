"""Claims that users make, that `podnic export` wrote, and that a restored store has forgotten."""

from contextlib import closing

import pytest

from podnic.ipam.claiming import deletion
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.values import parse_ip
from podnic.store.sqlite.store import SQLiteStore
from tests.support import objects
from tests.support.cloud.simulation import CLOUD_ID
from tests.support.controller import edit


def await_address(sim, name):
    sim.wait(lambda: sim.claim(name).status.addresses)
    return sim.claim(name).status


def await_obstacle(sim, name):
    sim.wait(lambda: sim.blocker(sim.claim(name)))
    return sim.blocker(sim.claim(name)).message


def forget(sim, nic):
    sim.store.delete(sim.store.update(nic.with_metadata(finalizers=())))
    for allocation in sim.store.list(Allocation):
        sim.store.delete(allocation)


def test_a_claim_made_ahead_gets_its_nic_before_any_pod(store, simulate):
    sim = simulate()
    store.create(objects.claim("db", ips=["192.0.2.77"]))
    status = await_address(sim, "db")
    [nic] = sim.cloud.nics()
    assert (status.addresses, status.mac, nic.vm) == (("192.0.2.77/24",), nic.id, "")
    assert sim.start("db", "b").link == nic.id


def test_a_pod_that_comes_with_its_claim_shares_the_request(simulate):
    sim = simulate()
    sim.store.create(objects.claim("db", pools=["blue"], ips=["192.0.2.77"]))
    sim.start("db", "a")
    sim.assert_consistent()
    assert sim.writes()["CreateNics"] == 1


def test_a_claim_whose_address_is_taken_can_be_corrected(simulate):
    sim = simulate()
    sim.network.occupied.add("192.0.2.77")
    claim = sim.store.create(objects.claim("db", ips=["192.0.2.77"]))
    assert "code 2110: private ip [192.0.2.77] is in use" in await_obstacle(sim, "db")
    edit(sim.store, claim, lambda current: current.with_spec(ips=("192.0.2.78",)))
    assert await_address(sim, "db").addresses == ("192.0.2.78/24",)
    sim.assert_consistent()
    assert sim.blocker(claim) is None


def test_an_export_keeps_nic_address_and_mac_in_a_new_store(simulate, tmp_path):
    sim = simulate()
    link = sim.start("db", "a").link
    sim.stop("db")
    old = sim.nic_of("db")
    sim.store = sim.enter_context(closing(SQLiteStore(tmp_path / "new.db")))
    sim.populate(sim.store)
    sim.restart()
    sim.run(1000)
    sim.store.create(objects.claim("db", pools=["blue"], ips=[old.ip], mac=link))
    assert await_address(sim, "db").addresses == (old.status.address,)
    assert sim.start("db", "b").link == link
    sim.assert_consistent()
    assert sim.writes()["CreateNics"] == 1
    assert sim.nic_of("db").name != old.name


@pytest.mark.parametrize(
    ("name", "vm", "ip", "words"),
    [
        ("database", "", "192.0.2.77", "was not made by podnic"),
        ("podnic-elsewhere", "i-other", "192.0.2.77", "i-other, which is no node of this cluster"),
        ("podnic-elsewhere", "", "192.0.2.78", "has address 192.0.2.77"),
    ],
)
def test_a_mac_adopts_only_a_fitting_nic_of_podnics(simulate, name, vm, ip, words):
    sim = simulate()
    theirs = sim.cloud.add_nic(CLOUD_ID, name, "192.0.2.77", vm)
    sim.store.create(objects.claim("db", ips=[ip], mac=theirs.id))
    assert words in await_obstacle(sim, "db")
    assert sim.writes() == {}


def test_a_mac_adopts_its_nic_though_the_first_pool_has_gone(simulate):
    sim = simulate()
    theirs = sim.cloud.add_nic(CLOUD_ID, "podnic-elsewhere", "192.0.2.77")
    first = sim.store.create(objects.pool("first"))
    sim.cloud.inject(http_status=503)
    sim.store.create(objects.claim("db", pools=["first", "blue"], mac=theirs.id))
    sim.wait(sim.nics)
    sim.store.delete(first)
    assert await_address(sim, "db").mac == theirs.id


def test_a_mac_that_no_nic_has_is_refused_until_it_is_removed(simulate):
    sim = simulate()
    claim = sim.store.create(objects.claim("db", ips=["192.0.2.77"], mac="52:54:00:00:00:01"))
    assert "remove the claim's spec.mac" in await_obstacle(sim, "db")
    edit(sim.store, claim, lambda current: current.with_spec(mac=None))
    assert await_address(sim, "db").addresses == ("192.0.2.77/24",)


def test_a_lost_cloudnic_is_rebuilt_under_its_live_pod(simulate):
    sim = simulate()
    link = sim.start("db", "a").link
    forget(sim, sim.nic_of("db"))
    before = sim.mark()
    sim.restart()
    sim.run(700)
    sim.assert_consistent()
    assert sim.writes(before) == {}
    assert sim.move("db", "b").link == link


def test_a_paused_pool_keeps_what_the_backup_took_for_a_spare(simulate):
    sim = simulate()
    sim.start("db", "a")
    held, nic = sim.claim("db"), sim.nic_of("db")
    edit(sim.store, sim.pool, lambda pool: pool.with_spec(paused=True))
    sim.store.delete(sim.store.update(deletion.unprotected(held)))
    sim.run(700)
    again = sim.store.create(objects.claim("db", pools=["blue"]))
    sim.store.update_status(again.replace(status=held.status))
    edit(sim.store, sim.pool, lambda pool: pool.with_spec(paused=False))
    sim.run(700)
    sim.assert_consistent()
    assert sim.nic_of("db").uid == nic.uid


def test_a_migrated_claim_gets_a_nic_with_its_address(simulate):
    sim = simulate()
    claim = sim.store.create(objects.claim("db"))
    sim.store.create(Allocation.of("lan", parse_ip("192.0.2.77"), "blue", claim.reference))
    sim.store.update_status(holds.bind(claim, "lan", {"192.0.2.77/24": "blue"}, ""))
    sim.wait(lambda: sim.claim("db").status.cloud_nic)
    sim.start("db", "a")
    sim.assert_consistent()
    assert [nic.address for nic in sim.cloud.nics()] == ["192.0.2.77"]


def test_strays_are_deleted_only_if_detached_and_named_by_this_cluster(simulate):
    sim = simulate()
    sim.start("db", "a")
    prefix = sim.nic_of("db").name.rpartition("-")[0]
    stray = sim.cloud.add_nic(CLOUD_ID, f"{prefix}-stray")
    kept = [
        sim.cloud.add_nic(CLOUD_ID, f"{prefix}-attached", vm="i-b"),
        sim.cloud.add_nic(CLOUD_ID, "podnic-0123456789ab-another-clusters"),
        sim.cloud.add_nic(CLOUD_ID, "hostnic_i-a", vm="i-a"),
        sim.cloud.add_nic(CLOUD_ID, ""),
    ]
    before = sim.mark()
    sim.run(1500)
    assert stray not in sim.cloud.nics()
    assert all(nic in sim.cloud.nics() for nic in kept)
    assert sim.writes(before) == {"DeleteNics": 1}


@pytest.mark.parametrize("change", [{"primary": True}, {"name": "podnic-0123456789ab-adopted"}])
def test_a_nic_that_became_primary_or_another_clusters_is_not_touched(simulate, change):
    sim = simulate()
    nic = sim.cloud.account.nics[sim.start("db", "a").link]
    sim.stop("db")
    vars(nic).update(change)
    sim.cloud.account.publish(nic)
    before = sim.mark()
    sim.delete_claim("db")
    sim.wait(lambda: not sim.nics())
    assert sim.writes(before) == {}
