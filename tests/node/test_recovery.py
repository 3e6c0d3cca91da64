"""Journal, kernel and store disagree, and the daemon sets it right."""

import json
import resource
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from podnic.lab import traffic
from podnic.lab.node import PODNIC, LabNode
from podnic.net.netns import nsids
from tests.faults.boundaries import Step, Trap
from tests.faults.invariants import await_settled
from tests.faults.rig import SERVICES
from tests.support.node.site import PROVIDERS, QUICK, named
from tests.support.objects import span
from tests.support.waiting import eventually

each_provider = pytest.mark.parametrize("provider", PROVIDERS)


def edit_journal(node, statement, *parameters):
    with closing(sqlite3.connect(node.state_dir / "journal.db", isolation_level=None)) as db:
        return db.execute(statement, parameters).fetchall()


def damage_file(node):
    for path in node.state_dir.glob("journal.db*"):
        path.write_bytes(b"\xde\xad" * 5000)


DAMAGE = {
    "nothing": lambda node: None,
    "lost": lambda node: shutil.rmtree(node.state_dir),
    "corrupt file": damage_file,
    "corrupt record": lambda node: edit_journal(node, "UPDATE attachments SET record = x'7bff'"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_after_a_kill_pods_run_on_and_del_works(rig, damage):
    rig.network("device")
    a, live, dead = rig.start("a", nics=2), rig.pod("live"), rig.fabric.add_sandbox()
    before = a.host.link("nic0")
    added = a.add(live, config=SERVICES).checked()
    a.add(dead).checked()
    a.kill()
    dead.close()
    DAMAGE[damage](a)
    a.start()

    assert rig.who_answers(added.addresses[0]) == "live"
    eventually(lambda: rig.allocated() == added.addresses)
    a.check(live, added).checked()
    a.delete(live).checked()
    assert (rig.allocated(), rig.claims(), live.link_names()) == ([], [], ["lo"])
    eventually(lambda: a.host.link("nic0"))
    assert (a.host.link("nic0").mac, a.host.link_names()) == (before.mac, ["eth0", "lo", "nic0"])


def test_after_a_lost_journal_a_cloud_nic_still_goes_back_to_its_vm(rig):
    rig.cloud_network("a")
    rig.start_controller()
    a, old, new = rig.start("a"), rig.pod("old"), rig.pod("new")
    first = a.add(old, **named("db")).checked()
    a.kill()
    DAMAGE["lost"](a)
    a.start()

    a.check(old, first).checked()
    a.delete(old).checked()
    assert old.link_names() == ["lo"]
    assert a.add(new, **named("db")).checked().mac == first.mac
    assert rig.who_answers(first.addresses[0]) == "new"
    a.delete(new).checked()
    assert new.link_names() == ["lo"]


def test_a_journal_lost_during_a_probe_does_not_skip_the_probe(rig):
    rig.network(probe=True, leaseSeconds=600)
    a, pod = rig.start("a"), rig.pod()
    a.process.arm(Trap("before", Step("kernel", "net.probe.probe")))
    adding = a.begin("ADD", pod, args={"IP": "192.0.2.50"})
    a.process.wait()
    adding.kill()
    assert pod.link("eth0").up
    DAMAGE["lost"](a)
    a.start()
    await_settled(rig)
    assert (pod.link_names(), rig.allocated()) == (["lo"], [])


def test_a_journal_from_a_newer_podnic_is_left_alone(rig):
    a = rig.start("a")
    a.stop()
    edit_journal(a, "PRAGMA user_version = 99")
    assert a.start(wait=False).process.wait(60) == 1
    assert "run the newer podnic" in a.log()
    assert edit_journal(a, "PRAGMA user_version") == [(99,)]


def test_after_a_reboot_holds_end_and_retained_claims_stay(rig):
    rig.network()
    a = rig.start("a")
    pods = [rig.fabric.add_sandbox() for _ in range(2)]
    kept = a.add(pods[0], **named("db")).checked()
    a.add(pods[1]).checked()
    a.kill()
    # The namespaces stay, as if the next boot had given their ids out again.
    for pod in pods:
        pod.ip("link del eth0", "link add eth0 type bridge")
    for row, text in edit_journal(a, "SELECT rowid, record FROM attachments"):
        record = json.loads(text)
        record["sandbox"]["bootID"] = "an earlier boot"
        edit_journal(
            a, "UPDATE attachments SET record = ? WHERE rowid = ?", json.dumps(record), row
        )
    a.start()
    assert [(each.name, each.status.holder) for each in rig.claims()] == [("db", None)]
    assert rig.allocated() == kept.addresses
    assert [pod.link_names() for pod in pods] == [["eth0", "lo"]] * 2


@pytest.mark.parametrize("verb", ["ADD", "DEL"])
def test_a_power_cut_at_any_store_write_leaks_nothing_even_without_a_controller(rig, verb):
    """It takes the sandbox with it, and the journal's last writes, which are not synced."""
    rig.network()
    a = rig.start("a")

    def begin(trap):
        pod = rig.fabric.add_sandbox()
        if verb == "DEL":
            a.add(pod).checked()
        a.process.arm(trap)
        return pod, a.begin(verb, pod)

    pod, call = begin(None)
    call.wait().checked()
    steps = [step for step in a.process.disarm() if step.medium == "store"]
    a.delete(pod).checked()
    assert len(steps) > 1
    for step in steps:
        pod, call = begin(Trap("after", step))
        a.process.wait()
        call.kill()
        pod.close()
        DAMAGE["lost"](a)
        a.start()
        eventually(lambda: (rig.claims(), rig.allocated()) == ([], []))


def test_a_runtime_that_sends_no_del_leaks_nothing_and_a_missing_path_frees_nothing(rig):
    rig.network()
    a = rig.start("a", args=QUICK)
    pathless, dead = rig.pod("pathless"), rig.fabric.add_sandbox()
    added = a.add(pathless).checked()
    a.add(dead, config=SERVICES).checked()
    pathless.remove_path()
    dead.close()
    eventually(lambda: rig.allocated() == added.addresses and len(rig.attachments(a)) == 1)
    assert rig.who_answers(added.addresses[0]) == "pathless"
    assert a.host.link_names() == ["eth0", "lo"]


def test_a_waiting_add_has_the_other_node_look_at_its_dead_sandbox(rig):
    rig.network()
    a, b = rig.start("a", "b", args=["--reconcile-seconds", "3600"])
    old = rig.fabric.add_sandbox()
    first = a.add(old, **named("db")).checked()
    nsid = rig.claim().status.holder.sandbox.nsid
    old.close()
    eventually(lambda: not nsids.exists(a.host, nsid))
    second = rig.fabric.add_sandbox()
    assert b.add(second, **named("db")).checked().addresses == first.addresses

    # And it keeps looking, if the sandbox dies only after the wait has begun.
    waiting = a.begin("ADD", rig.pod(), **named("db"))
    eventually(lambda: rig.claim().status.wanted_by)
    time.sleep(0.3)
    second.close()
    assert waiting.wait().checked().addresses == first.addresses


@each_provider
def test_a_vanished_link_frees_nothing_and_does_not_stop_del(rig, provider):
    rig.network(provider)
    a, pod = rig.start("a", nics=1, args=QUICK), rig.pod()
    added = a.add(pod).checked()
    if provider == "macvlan":
        a.host.ip("link del eth0")
    else:
        pod.ip("link del eth0")
    a.restart()
    assert (a.check(pod, added).code, rig.allocated()) == (100, added.addresses)
    a.delete(pod).checked()
    replacement = "eth0" if provider == "macvlan" else "nic0"
    rig.fabric.add_nics(a.host, replacement)
    a.host.ip(f"link set {replacement} up")
    assert rig.who_answers(a.add(pod).checked().addresses[0]) == "pod"


@pytest.mark.parametrize("damage", ["nothing", "lost"])
def test_a_nic_that_the_kernel_returned_under_the_pods_name_is_restored(rig, damage):
    rig.network("device")
    a, pod = rig.start("a", nics=1), rig.pod()
    a.add(pod, ifname="net1").checked()
    a.kill()
    # What the kernel does with hardware when a namespace dies. A veth it would destroy.
    pod.ip(f"link set net1 netns {a.host.path}")
    pod.close()
    DAMAGE[damage](a)
    a.start()
    await_settled(rig)
    assert (a.host.link_names(), rig.allocated()) == (["eth0", "lo", "nic0"], [])
    assert rig.who_answers(a.add(rig.pod("next")).checked().addresses[0]) == "next"


def test_an_orderly_shutdown_lets_dead_pods_move_and_leaves_live_ones(rig):
    rig.network()
    a, b = rig.start("a", "b", args=["--reconcile-seconds", "3600"])
    pods = {name: rig.pod(name) for name in ("deleted", "killed", "alive")}
    added = {name: a.add(pod, **named(name)).checked() for name, pod in pods.items()}
    a.delete(pods["deleted"]).checked()
    nsid = rig.claim("killed").status.holder.sandbox.nsid
    pods["killed"].close()
    eventually(lambda: not nsids.exists(a.host, nsid))
    assert a.stop() == 0

    assert [each.name for each in rig.claims() if each.status.holder] == ["alive"]
    assert rig.who_answers(added["alive"].addresses[0]) == "alive"
    for name in ("deleted", "killed"):
        assert b.add(rig.pod(), **named(name)).checked().addresses == added[name].addresses


def test_flushed_routes_and_rules_come_back(rig):
    rig.network()
    a, pod = rig.start("a", args=QUICK), rig.pod()
    added = a.add(pod, config=SERVICES).checked()
    a.process.send_signal(signal.SIGSTOP)
    a.host.ip(f"route del {added.addresses[0]}/32")
    a.host.nft("flush ruleset")
    a.process.send_signal(signal.SIGCONT)
    eventually(lambda: a.check(pod, added).ok)
    assert traffic.ask(a.host, added.addresses[0]).name == "pod"
    assert "podnic" in a.host.nft("list tables")


@pytest.mark.parametrize("retain", ["always", "never"])
def test_after_a_forced_release_the_wire_is_asked_and_the_old_node_falls_silent(rig, retain):
    rig.network(ranges=span(50, 50))
    a, b = rig.start("a", "b")
    old, new = rig.pod("old"), rig.pod("new")
    wishes = {"args": {"K8S_POD_NAME": "db-0", "PODNIC_RETAIN": retain}}
    first = a.add(old, **wishes).checked()
    a.kill()
    assert "192.0.2.50" in rig.podnic("release", "--node", "a", "--force", "--yes")

    for _ in range(2):
        refused = b.add(new, **wishes)
        assert (refused.code, f"{first.mac} answers" in refused.message) == (11, True)
        assert (new.link_names(), rig.who_answers("192.0.2.50")) == (["lo"], "old")
    a.start()
    assert old.link_names() == ["lo"]
    assert b.add(new, **wishes).checked().addresses == first.addresses
    assert (rig.who_answers("192.0.2.50"), rig.claims()[0].status.fence) == ("new", None)


def test_a_running_daemon_obeys_a_forced_release(rig):
    rig.network()
    a, pod = rig.start("a", args=["--reconcile-seconds", "3600"]), rig.pod()
    a.add(pod, **named("db")).checked()
    rig.podnic("release", "db", "--force", "--yes")
    eventually(lambda: pod.link_names() == ["lo"])


@pytest.mark.parametrize("address", ["192.0.2.2", "2001:db8::2"])
def test_a_pool_can_ask_for_a_probe_before_first_use(rig, address):
    rig.network(ipv6=True, probe=True)
    for name in ("blue", "blue6"):
        rig.edit_pool(name, ranges=[])
    a, pod = rig.start("a"), rig.pod()
    refused = a.add(pod, args={"IP": address})
    assert f"{rig.fabric.neighbour.link('eth0').mac} answers" in refused.message
    assert (refused.code, rig.allocated()) == (11, [])
    a.add(pod, args={"IP": "192.0.2.50,2001:db8::50"}).checked()


def on_tmpfs(rig, options):
    """A command that runs node a's daemon with a state directory of its own."""
    state = rig.fabric.directory / "a" / "state"
    state.mkdir(parents=True, exist_ok=True)
    mounting = f'mount -t tmpfs -o {options} tmpfs {state} && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mounting, "sh", *PODNIC]


def test_a_full_disk_gives_a_clear_error_and_del_still_works(rig):
    rig.network()
    a, pod = rig.start("a", kind=LabNode, command=on_tmpfs(rig, "size=1m")), rig.pod()
    a.add(pod).checked()
    inside = ["nsenter", f"--mount=/proc/{a.process.pid}/ns/mnt", "sh", "-c"]
    a.host.run(*inside, f"cat /dev/zero > {a.state_dir}/ballast", check=False)
    refused = a.add(rig.pod())
    assert (refused.code, "cannot write the journal" in refused.message) == (5, True)
    assert len(rig.allocated()) == len(rig.claims()) == 1
    a.delete(pod).checked()
    assert (rig.allocated(), pod.link_names()) == ([], ["lo"])
    a.host.run(*inside, f"rm {a.state_dir}/ballast")
    a.add(pod).checked()


def test_a_read_only_state_directory_stops_start_up_and_no_pod(rig):
    rig.network()
    a, pod = rig.start("a", kind=LabNode), rig.pod()
    (address,) = a.add(pod).checked().addresses
    a.stop()
    a.command = on_tmpfs(rig, "ro")
    assert a.start(wait=False).process.wait(60) == 1
    assert "--state-dir: cannot write in" in a.log().splitlines()[-1]
    assert (rig.who_answers(address), rig.allocated()) == ("pod", [address])


def test_a_del_that_neither_journal_nor_store_could_record_is_finished_after_a_restart(rig):
    rig.network()
    a, pod = rig.start("a"), rig.pod()
    a.add(pod).checked()
    # No file may grow, or be written beyond its start.
    before = resource.prlimit(a.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(a.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
    assert a.add(rig.pod()).code == 5
    a.delete(pod).checked()
    assert (pod.link_names(), len(rig.allocated())) == (["lo"], 1)
    a.kill()
    pod.close()
    a.start()
    await_settled(rig)
    assert rig.allocated() == []
