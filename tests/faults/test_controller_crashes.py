"""The controller is killed before and after each write that ends a term, a hold or a retention."""

import signal

import pytest

from podnic.model.objects.nic_node import NICNode
from podnic.net.background import wait_until
from tests.faults.invariants import await_settled
from tests.faults.matrix import run_cases, traps_around
from tests.faults.rig import Rig
from tests.support.objects import span
from tests.support.waiting import eventually

ADDRESS = "192.0.2.50"
CASES_IN_CI = 1
_STATUS_WRITERS = (
    "controller.reconcilers.pools",
    "controller.reconcilers.vxnets",
    "controller.cloud",
)


class EndOfHold:
    """The node's term has ended, but its pod still answers, so the next pod has to probe."""

    retain = "always"

    def __init__(self, rig):
        self.rig = rig
        rig.network(ranges=span(50, 50), leaseSeconds=600)
        self.a, self.b = rig.start("a", "b")
        self.requested = {"args": {"K8S_POD_NAME": "db-0", "PODNIC_RETAIN": self.retain}}
        self.old = rig.pod("old")
        self.first = self.a.add(self.old, **self.requested).checked()
        self.prepare()

    def prepare(self):
        self.a.kill()
        self.rewrite_heartbeat(term=1, lease_seconds=0)

    def rewrite_heartbeat(self, **status):
        self.rig.store.update_status(self.rig.store.get(NICNode, "a").with_status(**status))

    def is_over(self):
        return not self.rig.claims()[0].status.holder

    def check(self):
        new = self.rig.pod("new")
        assert f"{self.first.mac} answers" in self.b.add(new, **self.requested).message
        self.old.close()
        second = eventually(lambda: (added := self.b.add(new, **self.requested)).ok and added)
        assert (second.addresses, second.mac) == ([ADDRESS], self.first.mac)
        self.a.start()


class EndOfUnretainedHold(EndOfHold):
    retain = "never"

    def is_over(self):
        return not (self.rig.claims() or self.rig.allocated())


class EndOfTerm(EndOfHold):
    def prepare(self):
        self.a.kill()
        self.rewrite_heartbeat(lease_seconds=1)


class EndOfRetention(EndOfUnretainedHold):
    retain = "1s"

    def prepare(self):
        self.a.delete(self.old).checked()

    def check(self):
        assert self.b.add(self.rig.pod("new")).checked().addresses == [ADDRESS]


def play(kind, trap=None):
    """Returns the controller's writes, or None if it was killed."""
    with Rig() as rig:
        story = kind(rig)
        controller = rig.start_controller(trap)
        eventually(lambda: controller.poll() or story.is_over())
        if trap:  # A pool's counts are gathered for a while, and may be written after the end.
            wait_until(controller.poll, 5)
        if (steps := controller.disarm()) is None:
            assert controller.wait() == -signal.SIGKILL
            assert rig.allocated() or not rig.claims(), "a claim has lost its address"
            rig.start_controller()
            eventually(story.is_over)
        story.check()
        await_settled(rig)
    return steps


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "kind",
    [
        EndOfHold,
        EndOfUnretainedHold,
        EndOfRetention,
        pytest.param(EndOfTerm, marks=pytest.mark.full),
    ],
)
def test_the_next_controller_finishes_the_work_and_the_probe_is_not_lost(kind, full):
    steps = [step for step in play(kind) if full or not step.writer.startswith(_STATUS_WRITERS)]
    run_cases(
        traps_around(steps),
        lambda trap: play(kind, trap) is None,
        sample=None if full else CASES_IN_CI,
        seed=kind.__name__,
    )
