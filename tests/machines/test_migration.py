"""Hand-overs between two guests that both keep sending, which is worse than any migration."""

import signal
from ipaddress import ip_address

import pytest

from podnic.controller.fencing import end_hold
from podnic.lab import traffic
from podnic.net import announcements
from podnic.net.background import wait_until
from tests.faults.boundaries import Step, Trap
from tests.faults.invariants import await_settled
from tests.faults.matrix import run_cases, traps_around
from tests.support.vm.launcher import Guest, Launcher, Senders, live_guards
from tests.support.waiting import eventually


class Migration:
    def __init__(self, rig, **asked):
        self.rig, (self.a, self.b) = rig, rig.nodes[:2]
        self.source = Launcher(self.a, "source").ask(**asked).start()
        self.target = Launcher(self.b, "target").ask(**asked).start()
        self.old, self.new = Guest(self.source), Guest(self.target)
        self.senders = self.source.cleanup.enter_context(Senders(rig.fabric, self.old, self.new))
        eventually(self.senders.turns)

    @property
    def status(self):
        return self.rig.claim("vm").status

    def answering(self):
        return {self.rig.who_answers(ip, 0.2) for ip in self.source.ips}

    def await_done(self):
        eventually(lambda: self.answering() == {"target"} and len(self.senders.turns()) > 1)
        eventually(lambda: self.target.check().ok)
        assert self.senders.turns() == ["source", "target"]
        assert (self.status.holder.node, self.status.standby) == ("b", None)


def start(rig, provider="macvlan", **spec):
    if provider == "routed":
        rig.routed_network("a", "b", **spec)
    else:
        rig.network(provider, ipv6=True, **spec)
    return rig.start("a", "b", nics=2 * (provider == "device"))


def begin(rig, provider="macvlan", **spec):
    start(rig, provider, **spec)
    return Migration(rig)


@pytest.mark.parametrize(
    ("provider", "spec"), [("macvlan", {}), ("macvlan", {"leaseSeconds": 30}), ("routed", {})]
)
def test_the_standby_is_mute_until_its_guest_announces_itself(rig, provider, spec):
    it = begin(rig, provider, **spec)
    neighbours = [rig.pod(f"beside-{node.name}") for node in rig.nodes]
    for node, pod in zip(rig.nodes, neighbours, strict=True):
        node.add(pod).checked()

    def seen_from_neighbours():
        replies = (traffic.ask(n, ip, timeout=0.5) for n in neighbours for ip in it.source.ips)
        return {reply and reply.name for reply in replies}

    assert (it.target.ips, it.target.mac) == (it.source.ips, it.source.mac)
    eventually(lambda: seen_from_neighbours() == it.answering() == {"source"})
    assert it.senders.turns() == ["source"]
    it.target.check().checked()
    assert it.target.add().output == it.b.add(it.target, **it.target.options).checked().output
    assert "standby" not in rig.podnic("export")
    assert "MigratingTo:b" in rig.podnic("get", "claims")
    assert "to pod (unnamed) on node b" in rig.podnic("explain", "claim/vm")

    it.new.announce()

    it.await_done()
    eventually(lambda: seen_from_neighbours() == {"target"})
    assert "Migrated" in rig.podnic("history", it.source.ips[0])
    it.senders.close()
    it.source.end()
    assert it.answering() == {"target"}


def test_a_gratuitous_arp_counts_but_not_another_macs_announcement(rig):
    it = begin(rig)
    it.new.mac = bytes.fromhex("020000000099")
    it.new.announce()
    assert not wait_until(lambda: it.status.holder.node == "b", 1.2)
    announcements.announce(it.new, it.new.link("eth0"), [ip_address(it.target.ips[0])])
    it.await_done()


@pytest.mark.parametrize("how", ["DEL", "a dead sandbox"])
def test_a_cancelled_migration_leaves_the_source_untouched(rig, how):
    it = begin(rig)
    it.senders.close()
    before = it.status.replace(standby=None)
    if how == "DEL":
        it.target.end()
    else:
        it.target.close()
        it.b.restart()
    eventually(lambda: it.status == before and not it.b.guards())
    assert it.answering() == {"source"}
    Launcher(it.b, "again").ask().start()


def test_who_may_be_a_standby(rig):
    it = begin(rig)
    c = rig.start("c")
    for node, refusal in ((c, "has a standby already"), (it.b, "has a standby already")):
        assert refusal in Launcher(node, "third").ask().add().message
    assert "on node a already" in Launcher(it.a, "here").ask().add().message
    it.a.add(rig.pod("db"), args={"PODNIC_CLAIM": "db"}).checked()
    assert "not started with" in Launcher(c, "thief").ask(PODNIC_CLAIM="db").add().message
    it.target.end()
    rig.edit_pool(namespaces=["others"])
    assert "namespace default" in Launcher(c, "late").ask().add().message
    assert (it.status.standby, c.guards()) == (None, [])


def test_a_provider_that_cannot_migrate_refuses_the_standby(rig):
    a, b = start(rig, "device")
    Launcher(a, "source").ask().start()
    assert "VxNet lan is device" in Launcher(b, "target").ask().add().message


@pytest.mark.parametrize("victim", ["a", "b", "b, with its journal"])
def test_a_daemon_that_is_down_delays_the_hand_over_and_misses_nothing(rig, victim):
    it = begin(rig)
    node = getattr(it, victim[0])
    node.kill()
    for path in node.state_dir.glob("journal.db*") if "journal" in victim else ():
        path.unlink()
    it.new.announce()
    assert not wait_until(lambda: len(it.senders.turns()) > 1, 0.5)
    if victim == "a":
        assert "waits for the daemon on node a" in rig.podnic("explain", "claim/vm")
    node.start()
    it.await_done()


def test_the_guest_gets_its_network_when_the_sources_lease_runs_out(rig):
    it = begin(rig, leaseSeconds=5)
    rig.start_controller()
    it.a.process.send_signal(signal.SIGSTOP)
    it.new.announce()
    it.await_done()
    it.a.process.send_signal(signal.SIGCONT)
    eventually(lambda: not it.a.guards())
    it.await_done()


def test_after_a_forced_release_the_standby_waits_while_the_source_answers(rig):
    it = begin(rig)
    it.a.kill()
    it.new.announce()
    eventually(lambda: it.status.standby.announced)
    end_hold(rig.store, rig.claim("vm"), "Forced")
    eventually(lambda: "answers for it" in it.b.log())
    assert it.senders.turns() == ["source"]
    it.a.start()
    it.await_done()


@pytest.mark.parametrize("mistake", ["deletes the claim", "drops the standby", "ends the source"])
def test_an_operators_mistake_does_not_cost_the_guest_its_address(rig, mistake):
    it = begin(rig)
    if mistake == "deletes the claim":
        rig.store.delete(rig.claim("vm"))
    elif mistake == "drops the standby":
        rig.store.update_status(rig.claim("vm").with_status(standby=None))
    else:
        it.a.delete(it.source).checked()
        assert it.answering() == {None}
    it.new.announce()
    it.await_done()


def test_a_deleted_claim_waits_for_a_standby_whose_daemon_is_down(rig):
    it = begin(rig)
    it.b.kill()
    it.new.announce()
    rig.store.delete(rig.claim("vm"))
    it.a.delete(it.source).checked()
    it.b.start()
    it.await_done()
    it.b.delete(it.target).checked()
    assert (rig.claims(), rig.allocated()) == ([], [])


@pytest.mark.parametrize("mishap", ["the journal is lost", "the lease lapses"])
def test_a_hand_over_that_was_cut_short_is_finished_although(rig, mishap):
    it = begin(rig, leaseSeconds=30)
    it.b.process.arm(Trap("after", Step("journal", "node.attach.journal.put", 2)))
    it.new.announce()
    assert it.b.process.wait() == -signal.SIGKILL
    assert (it.status.holder.node, live_guards(it.b)) == ("b", [])
    if mishap == "the lease lapses":
        end_hold(rig.store, rig.claim("vm"), "LeaseExpired")
    else:
        for path in it.b.state_dir.glob("journal.db*"):
            path.unlink()
    it.b.start()
    it.await_done()


def test_a_backup_from_before_the_hand_over_leaves_no_standby(rig):
    it = begin(rig)
    before = it.status.replace(holder=None)
    it.new.announce()
    it.await_done()
    rig.store.update_status(rig.claim("vm").replace(status=before))
    eventually(lambda: it.status.holder)
    it.await_done()


def test_a_standby_gives_up_when_another_pod_has_got_the_claim(rig):
    it = begin(rig)
    it.a.delete(it.source).checked()
    it.a.add(rig.pod("next"), args={"PODNIC_CLAIM": "vm"}).checked()
    eventually(lambda: not it.b.guards())
    assert it.answering() == {"next"}


def play(rig, victim, trap=None):
    """Returns the victim's writes in a hand-over, or None if it was killed."""
    it = Migration(rig)
    node = getattr(it, victim)
    node.process.arm(trap)
    it.new.announce()
    eventually(lambda: not node.running or (len(it.senders.turns()) > 1 and not it.a.guards()))
    wait_until(lambda: not node.running, 0.3)
    if (steps := node.process.disarm()) is None:
        assert node.process.wait() == -signal.SIGKILL
        assert live_guards(getattr(it, victim)) in ([], [it.status.holder.node])
        node.start()
    it.await_done()
    end(rig, it.source, it.target)
    return steps


def play_add(rig, victim, trap=None):
    """The same for the standby's own ADD, which the shim repeats."""
    a, b = rig.nodes
    source, target = Launcher(a, "source").ask().start(), Launcher(b, "target").ask()
    b.process.arm(trap)
    adding = b.begin("ADD", target, **target.options)
    eventually(lambda: adding.done or not b.running)
    if (steps := b.process.disarm()) is None:
        assert live_guards(a, b) == ["a"]
        b.start()
    adding.wait().checked()
    assert rig.claim("vm").status.standby.holder.container_id == target.container_id
    assert (live_guards(a, b), len(b.guards())) == (["a"], 1)
    end(rig, source, target)
    return steps


def end(rig, *pods):
    for pod in pods:
        pod.end()
    eventually(lambda: not any(node.guards() or rig.attachments(node) for node in rig.nodes))
    claim = rig.claim("vm")
    assert (claim.status.holder, claim.status.standby) == (None, None)
    await_settled(rig)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("provider", ["macvlan", "routed"])
def test_a_crash_at_any_write_leaves_one_sender_and_no_leak(rig, provider, full):
    start(rig, provider, leaseSeconds=600)
    stories = [(play, "a"), (play, "b"), (play_add, "b")]
    cases = [
        (story, victim, trap)
        for story, victim in stories
        for trap in traps_around(story(rig, victim))
    ]
    assert {trap.step.medium for _, _, trap in cases} == {"store", "journal", "kernel"}
    run_cases(
        cases, lambda case: case[0](rig, *case[1:]) is None, sample=None if full else 4, seed=1
    )
