"""An operator deletes or edits what records a cloud NIC, while its pod runs."""

import pytest

from podnic.controller.reconcilers.locks import CloudLocks
from podnic.ipam.allocation import locks
from podnic.model.objects.allocation import Allocation, CloudNICReference
from podnic.model.objects.cloud_nic import CloudNIC
from tests.support.controller import by_hand, edit
from tests.support.waiting import eventually

MISHAPS = {
    "deleted": lambda store, lock: store.delete(lock),
    "no owner": lambda store, lock: store.update(lock.with_spec(cloud_nic=None)),
    "other owner": lambda store, lock: store.update(
        lock.owned_by(CloudNICReference(name="other", uid="long-gone"))
    ),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_cloud_nic_gets_its_lock_back(simulate, mishap):
    sim = simulate()
    sim.start("db", "a")
    [lock] = sim.store.list(Allocation)
    with by_hand(CloudLocks, sim.store) as duty:
        duty.queue.start()
        MISHAPS[mishap](sim.store, lock)
        eventually(lambda: [each.spec for each in sim.store.list(Allocation)] == [lock.spec])
    sim.assert_consistent()


def test_a_lagging_view_locks_nothing_for_a_nic_that_is_gone(simulate):
    sim = simulate()
    sim.start("db", "a")
    nic = sim.nic_of("db")
    sim.store.delete(nic)
    sim.stop("db")
    sim.delete_claim("db")
    sim.wait(lambda: not sim.store.list(CloudNIC), seconds=30)
    assert locks.repair_nic(sim.store, nic).restored == sim.store.list(Allocation) == []


def test_a_cloudnic_that_is_removed_by_force_comes_back_with_the_same_nic(simulate):
    sim = simulate()
    sim.start("db", "a")
    nic = sim.nic_of("db")
    sim.store.delete(edit(sim.store, nic, lambda each: each.with_metadata(finalizers=())))
    sim.wait(lambda: [each.status.nic_id for each in sim.nics()] == [nic.status.nic_id])
    assert sim.writes()["CreateNics"] == 1
    sim.assert_consistent()
