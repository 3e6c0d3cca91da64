"""The controller dies before and after each write to the store and each call to the cloud."""

from contextlib import closing, nullcontext

import pytest

from podnic.store.sqlite.store import SQLiteStore
from tests.support import kube
from tests.support.cloud.daemons import SimulationWithDaemons
from tests.support.cloud.kills import Killer


def cold_add(sim):
    yield
    sim.start("db", "a")
    assert len(sim.our_nics()) == 1


def add_of_a_taken_address(sim):
    sim.run(1)
    sim.network.occupied.add("192.0.2.77")
    yield
    pod = sim.start("db", "a", ips=["192.0.2.77", "192.0.2.78"])
    assert [(nic.id, nic.address) for nic in sim.our_nics()] == [(pod.link, "192.0.2.78")]


def warm_add(sim):
    sim.keep_warm(1)
    sim.wait(lambda: sim.spares() == {"a": 1, "b": 1})
    yield
    sim.start("web", "a", retain="never")
    sim.wait(lambda: sim.spares() == {"a": 1, "b": 1} and len(sim.nics()) == 3)


def move(sim):
    link = sim.start("db", "a").link
    addresses = sim.claim("db").status.addresses
    yield
    assert sim.move("db", "b").link == link
    assert sim.claim("db").status.addresses == addresses


def delete(sim):
    sim.start("web", "a", retain="never")
    yield
    sim.stop("web")
    sim.wait(lambda: not sim.nics())
    assert sim.our_nics() == []


def move_from_a_dead_vm(sim):
    link = sim.start_with_pod("db", "a").link
    sim.lose_vm("a")
    yield
    assert sim.succeed("db", "b").link == link


def play(story, store, directory, killer, moments_to_spare=None):
    """The moments that came after the story's `yield`."""
    killer.arm()
    with SimulationWithDaemons(store, directory, job_seconds=1) as sim:
        sim.cloud.account.lag_seconds = 2
        parts = story(sim)
        next(parts)
        killer.arm(moments_to_spare)
        next(parts, None)
        passed = killer.passed
        killer.arm()
        sim.assert_consistent()
    return passed


def kill_everywhere(story, new_store, directory, killer, full, stride=1):
    with new_store() as store:
        moments = play(story, store, directory, killer)
    assert moments
    # Little but time passes between one step's end and the next one's start.
    sample = sorted({moments.index(each) for each in moments if each.startswith("after")})
    chosen = range(len(moments)) if full else sample[::stride]
    for number in chosen:
        print(f"killed {moments[number]}")
        with new_store() as store:
            play(story, store, directory, killer, number)
    assert killer.kills == len(chosen)


@pytest.mark.parametrize("story", [cold_add, add_of_a_taken_address, warm_add, move, delete])
def test_a_kill_at_any_step_loses_nothing(story, tmp_path_factory, tmp_path, monkeypatch, full):
    def new_store():
        return closing(SQLiteStore(tmp_path_factory.mktemp("store") / "store.db"))

    kill_everywhere(story, new_store, tmp_path, Killer(monkeypatch), full)


@pytest.mark.parametrize(
    "story",
    [
        move_from_a_dead_vm,
        *(pytest.param(each, marks=pytest.mark.full) for each in (cold_add, move, delete)),
    ],
)
def test_the_same_on_kubernetes(story, crds, kube_store, tmp_path, monkeypatch, full):
    def new_store():
        kube.empty(crds)
        return nullcontext(kube_store)

    kill_everywhere(story, new_store, tmp_path, Killer(monkeypatch), full, stride=5)
