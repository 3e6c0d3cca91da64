"""The daemon is killed before and after each write of an ADD, a DEL and a move.

Each case then goes one of two ways. Either the shim is still waiting and asks the next daemon,
or the runtime has given up, and the next daemon has to put things right unasked.
"""

import itertools
import signal

import pytest

from podnic.controller.fencing import discard, end_hold
from podnic.lab.fabric import GATEWAY_V4
from podnic.net.background import wait_until
from tests.faults.invariants import assert_safe, await_settled
from tests.faults.matrix import run_cases, traps_around
from tests.faults.rig import SERVICES, Rig
from tests.support.objects import pool, span
from tests.support.waiting import eventually

CASES_IN_CI = 2


class Story:
    """Sets a stage. Then `begin` starts the calls, during which `victim` dies."""

    def __init__(self, rig, number):
        self.rig, self.number = rig, number
        self.a, self.b = rig.nodes
        self.pod = rig.pod("new")
        self.options = {"config": SERVICES, "args": self.requested()}
        self.identity = None
        self.prepare()

    def requested(self):
        return {}

    def prepare(self):
        pass

    def start_old_pod(self):
        self.old = self.rig.pod("old")
        added = self.a.add(self.old, **self.options).checked()
        self.identity = (added.addresses, added.mac)

    def assert_kept(self):
        if self.identity and "PODNIC_CLAIM" in self.options["args"]:
            claim = self.rig.claim()
            assert ([str(ip) for ip in claim.ips], claim.status.mac) == self.identity

    def assert_added(self, node, outcome):
        node.check(self.pod, outcome.checked(), **self.options).checked()
        assert self.identity in (None, (outcome.addresses, outcome.mac))
        assert {self.rig.who_answers(address) for address in outcome.addresses} == {"new"}

    def clear(self):
        for pod in self.rig.fabric.sandboxes():
            if pod.name != "bystander":
                for node in self.rig.nodes:
                    node.delete(pod).checked()
        await_settled(self.rig)
        self.assert_kept()
        for pod in self.rig.fabric.sandboxes():
            if pod.name != "bystander":
                assert pod.link_names() == ["lo"]
                pod.close()
        if claim := self.rig.claim():
            discard(self.rig.store, claim.with_status(fence=None))


class Add(Story):
    victim = "a"

    def begin(self):
        return [self.a.begin("ADD", self.pod, **self.options)]

    def finish(self, added):
        self.assert_added(self.a, added)


class AddWithNewClaim(Add):
    """In the cloud no spare NIC has this address, so one is made."""

    def requested(self):
        return {"PODNIC_CLAIM": "db", "IP": f"192.0.2.{60 + self.number % 180}"}


class Del(Story):
    victim = "a"

    def prepare(self):
        self.start_old_pod()

    def begin(self):
        return [self.a.begin("DEL", self.old, **self.options)]

    def finish(self, deleted):
        deleted.checked()
        assert self.old.link_names() == ["lo"]


class MoveFrom(Story):
    """The new pod's ADD comes first and waits, as after a forced deletion."""

    victim = "a"

    def requested(self):
        return {"PODNIC_CLAIM": "db"}

    def prepare(self):
        self.start_old_pod()

    def begin(self):
        adding = self.b.begin("ADD", self.pod, **self.options)
        eventually(lambda: self.rig.claim().status.wanted_by or not self.b.running)
        return [self.a.begin("DEL", self.old, **self.options), adding]

    def finish(self, deleted, added):
        deleted.checked()
        self.assert_added(self.b, added)


class MoveTo(MoveFrom):
    victim = "b"


class LeasedTakeover(Story):
    """After a fence and under a lease, an ADD also probes the wire and guards the link."""

    victim = "b"

    def requested(self):
        return {"PODNIC_CLAIM": "db", "PODNIC_POOL": "leased"}

    def prepare(self):
        self.start_old_pod()
        end_hold(self.rig.store, self.rig.claim(), "Forced")
        eventually(lambda: self.old.link_names() == ["lo"])

    def begin(self):
        return [self.b.begin("ADD", self.pod, **self.options)]

    def finish(self, added):
        self.assert_added(self.b, added)


@pytest.fixture(scope="module", params=["macvlan", "device", "qingcloud", "routed"])
def stage(request):
    with Rig() as rig:
        if request.param == "qingcloud":
            rig.cloud_network("a", "b")
            rig.start_controller()
        elif request.param == "routed":
            rig.routed_network("a", "b", ranges=span(50, 249))
        else:
            rig.network(request.param, ipv6=True, ranges=span(50, 249))
        gateway = None if rig.racks else GATEWAY_V4
        rig.apply(pool("leased", gateway=gateway, ranges=span(30, 39), leaseSeconds=600))
        rig.start("a", "b", nics=2 * (request.param == "device"))
        rig.bystanders = [
            node.add(rig.pod("bystander"), args={"IP": f"192.0.2.{50 + n}"}).checked().addresses[0]
            for n, node in enumerate(rig.nodes)
        ]
        rig.numbers = itertools.count()
        yield rig


def play(rig, kind, trap=None, runtime_waits=True):
    """Returns the victim's writes, or None if it was killed."""
    story = kind(rig, next(rig.numbers))
    victim = getattr(story, story.victim)
    await_settled(rig)
    victim.process.arm(trap)
    calls = story.begin()
    eventually(lambda: not victim.running or all(call.done for call in calls), interval=0.005)
    if trap:  # The kernel may finish deleting a link only after DEL has returned.
        wait_until(lambda: not victim.running, 1)
    steps = victim.process.disarm()
    if steps is None:
        assert victim.process.wait() == -signal.SIGKILL
        assert_safe(rig)
        story.assert_kept()
        if not runtime_waits:
            for call in calls:
                call.kill()
        victim.start()
    if steps is not None or runtime_waits:
        story.finish(*(call.wait() for call in calls))
    await_settled(rig)
    assert [rig.who_answers(address) for address in rig.bystanders] == ["bystander"] * 2
    story.clear()
    return steps


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", [Add, AddWithNewClaim, Del, MoveFrom, MoveTo, LeasedTakeover])
def test_a_crash_at_any_write_leaves_one_holder_and_no_leak(stage, kind, full, request):
    if full or stage.cloud:
        play(stage, kind)  # The first run also makes what later ones find, such as a spare NIC.
    steps = play(stage, kind)
    assert {step.medium for step in steps} == {"store", "journal", "kernel"}
    cases = list(itertools.product(traps_around(steps), (True, False)))
    run_cases(
        cases,
        lambda case: play(stage, kind, *case) is None,
        sample=None if full else CASES_IN_CI,
        seed=request.node.name,
    )
