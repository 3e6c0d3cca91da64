"""The wall clock is stepped: that of podnic's processes, never the machine's."""

import time
from datetime import timedelta

import pytest

from podnic.model.base import now
from podnic.node.status.lease_keeper import IDLE_SECONDS
from tests.faults.invariants import await_settled
from tests.faults.wall_clock import WallClock
from tests.support.node.site import QUICK, named
from tests.support.waiting import eventually

YEAR = 365 * 86400


@pytest.fixture
def clock(rig):
    return WallClock(rig.fabric.directory)


def test_a_step_either_way_ends_no_hold_and_no_retention(rig, clock):
    rig.network(retain="1h")
    controller = rig.start_controller(env=clock.env)
    a, b = rig.start("a", args=QUICK, env=clock.env), rig.start("b")
    idle, running = rig.pod("idle"), rig.pod("running")
    kept = a.add(idle, args={"K8S_POD_NAME": "idle"}).checked()
    a.delete(idle).checked()
    (address,) = a.add(running, **named("db")).checked().addresses

    for offset in (YEAR, -YEAR):
        clock.set_off_by(offset)
        controller.kill()  # The next one judges every claim anew, by the stepped clock.
        controller = rig.start_controller(env=clock.env)
        pod = rig.pod()
        a.add(pod, **named("probe")).checked()
        since = rig.claim("probe").status.holder.since
        assert abs(since - now() - timedelta(seconds=offset)) < timedelta(hours=1)
        a.delete(pod).checked()
        assert b.add(pod, config={"timeoutSeconds": 1}, **named("db")).code == 11
        assert rig.who_answers(address) == "running"

    await_settled(rig)
    assert (controller.poll(), set(kept.addresses) < set(rig.allocated())) == (None, True)


def test_a_step_forward_is_made_good_without_waiting_for_the_next_renewal(rig, clock):
    """A deadline from a clock that was a day behind is what such a step leaves in the kernel."""
    rig.network(leaseSeconds=3600)
    clock.set_off_by(-86400)
    a, pod = rig.start("a", env=clock.env), rig.pod()
    (address,) = a.add(pod).checked().addresses
    time.sleep(1.5 * IDLE_SECONDS)  # Past the first renewal. The next is due in 15 minutes.
    assert rig.who_answers(address, timeout=0.2) is None

    clock.set_off_by(0)
    eventually(lambda: rig.who_answers(address, timeout=0.2) == "pod")
    assert rig.claims()[0].status.epoch == 1
