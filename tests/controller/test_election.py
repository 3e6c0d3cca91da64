"""Leader election, stepped by hand on a clock that the test moves."""

import pytest

from podnic.controller.context import Context, NotLeading
from podnic.controller.election import LEASE_NAME, Election, Timing
from podnic.model.kube.lease import Lease
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import Unavailable
from tests.support import objects

TIMING = Timing(15)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def candidates(store, clock):
    return [Election(store, "kube-system", name, TIMING, clock) for name in ("one", "two")]


def lease(store):
    return store.get(Lease, LEASE_NAME, "kube-system")


def test_a_renewing_leader_keeps_one_tenure_and_the_standby_waits(store, clock):
    one, two = candidates(store, clock)
    one.step()
    tenure = one.term
    for _ in range(10):
        clock.now += 5
        one.step()
        two.step()
        assert (one.term is tenure, two.term) == (True, None)


def test_the_last_write_of_a_silent_leader_ends_before_the_next_leader_begins(store, clock):
    one, two = candidates(store, clock)
    one.step()
    two.step()
    last_writable = None
    while not two.term:
        last_writable = clock.now if one.term else last_writable
        clock.now += 0.5
        two.step()
    assert clock.now == 1015
    assert last_writable + TIMING.request < clock.now
    assert lease(store).spec.lease_transitions == 1


def test_a_standby_waits_as_long_as_the_leader_asked(sqlite_store, clock):
    Election(sqlite_store, "kube-system", "patient", Timing(60), clock).step()
    _, two = candidates(sqlite_store, clock)
    two.step()
    clock.now += 59
    two.step()
    assert two.term is None


def test_resigning_hands_over_with_no_time_passing(store, clock):
    one, two = candidates(store, clock)
    one.step()
    one.resign()
    one.step()
    two.step()
    assert (one.term, lease(store).spec.holder_identity) == (None, "two")


def test_a_slow_renewal_counts_from_when_it_was_sent(sqlite_store, clock, monkeypatch):
    one, _ = candidates(sqlite_store, clock)
    create = sqlite_store.create

    def slow(item):
        clock.now += TIMING.writable
        return create(item)

    monkeypatch.setattr(sqlite_store, "create", slow)
    one.step()
    assert one.term is None


def test_a_lost_reply_extends_nothing_and_a_lapsed_tenure_stays_over(
    sqlite_store, clock, monkeypatch
):
    one, _ = candidates(sqlite_store, clock)
    one.step()
    first, update = one.term, sqlite_store.update

    def unanswered(item):
        update(item)
        raise Unavailable("no answer")

    clock.now += TIMING.writable - 1
    with monkeypatch.context() as patch:
        patch.setattr(sqlite_store, "update", unanswered)
        with pytest.raises(Unavailable):
            one.step()
    clock.now += 1
    assert (one.term, one.is_in_touch(), one.is_running()) == (None, False, True)
    one.step()
    assert (first.lasts(), one.term.lasts()) == (False, True)


def test_deleting_the_lease_does_not_make_two_leaders(sqlite_store, clock):
    one, two = candidates(sqlite_store, clock)
    one.step()
    two.step()
    sqlite_store.delete(lease(sqlite_store))
    two.step()
    one.step()
    assert (two.term, lease(sqlite_store).spec.holder_identity) == (None, "one")


def test_a_context_refuses_every_write_once_the_tenure_is_over(kube_store, clock):
    one, _ = candidates(kube_store, clock)
    one.step()
    context = Context(kube_store, one.term.lasts)
    store = context.store
    lan = store.create(objects.vxnet())
    clock.now += TIMING.writable
    for write in (store.create, store.update, store.update_status, store.delete, store.evict):
        with pytest.raises(NotLeading):
            write(lan)
    with pytest.raises(NotLeading):
        store.patch(lan, {"spec": {"mtu": 1400}})
    assert store.list(VxNet) == [lan]
    context.close()
