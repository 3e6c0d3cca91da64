"""Journal, kernel and store disagree, and the daemon sets it right."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from podnic.controller.fencing import end_hold
from podnic.lab.node import pod_args
from podnic.model.nic_node import NICNode
from podnic.model.pool import IPPool
from tests.support.site import PROVIDERS, QUICK, named, span
from tests.support.waiting import eventually

each_provider = pytest.mark.parametrize("provider", PROVIDERS)
SERVICES = {"serviceCIDRs": ["10.96.0.0/16"]}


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
def test_after_a_kill_pods_run_on_and_del_works(site, damage):
    site.network("device")
    a, live, dead = site.start("a", nics=2), site.pod("live"), site.fabric.add_sandbox()
    before = a.host.link("nic0")
    added = a.add(live, config=SERVICES).checked()
    a.add(dead).checked()
    a.kill()
    dead.close()
    DAMAGE[damage](a)
    a.start()

    assert site.who_answers(added.addresses[0]) == "live"
    eventually(lambda: site.allocated() == added.addresses)
    a.check(live, added).checked()
    a.delete(live).checked()
    assert (site.allocated(), site.claims(), live.link_names()) == ([], [], ["lo"])
    assert (a.host.link("nic0").mac, a.host.link_names()) == (before.mac, ["eth0", "lo", "nic0"])


def test_a_journal_from_a_newer_podnic_is_left_alone(site):
    a = site.start("a")
    a.stop()
    edit_journal(a, "PRAGMA user_version = 99")
    assert a.start(wait=False).process.wait(60) == 1
    assert "run the newer podnic" in a.log()
    assert edit_journal(a, "PRAGMA user_version") == [(99,)]


def test_after_a_reboot_holds_end_and_retained_claims_stay(site):
    site.network()
    a = site.start("a")
    pods = [site.fabric.add_sandbox() for _ in range(2)]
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
    assert [(each.name, each.status.holder) for each in site.claims()] == [("db", None)]
    assert site.allocated() == kept.addresses
    assert [pod.link_names() for pod in pods] == [["eth0", "lo"]] * 2


def test_a_runtime_that_sends_no_del_leaks_nothing_and_a_missing_path_frees_nothing(site):
    site.network()
    a = site.start("a", args=QUICK)
    pathless, dead = site.pod("pathless"), site.fabric.add_sandbox()
    added = a.add(pathless).checked()
    a.add(dead, config=SERVICES).checked()
    pathless.remove_path()
    dead.close()
    eventually(lambda: site.allocated() == added.addresses and len(site.attachments(a)) == 1)
    assert site.who_answers(added.addresses[0]) == "pathless"
    assert a.host.link_names() == ["eth0", "lo"]


def test_a_waiting_add_has_the_other_node_look_at_its_dead_sandbox(site):
    site.network()
    a, b = site.start("a", "b", args=["--reconcile-seconds", "3600"])
    old = site.fabric.add_sandbox()
    first = a.add(old, **named("db")).checked()
    old.close()
    eventually(lambda: not a.host.show("netns list-id")[1:])
    assert b.add(site.pod(), **named("db")).checked().addresses == first.addresses


@each_provider
def test_a_vanished_link_frees_nothing_and_does_not_stop_del(site, provider):
    site.network(provider)
    a, pod = site.start("a", nics=1, args=QUICK), site.pod()
    added = a.add(pod).checked()
    if provider == "macvlan":
        a.host.ip("link del eth0")
        site.fabric.add_nics(a.host, "eth0")
        a.host.ip("link set eth0 up")
    else:
        pod.ip("link del eth0")
        site.fabric.add_nics(a.host, "nic0")
    a.restart()
    assert (a.check(pod, added).code, site.allocated()) == (100, added.addresses)
    a.delete(pod).checked()
    assert site.who_answers(a.add(pod).checked().addresses[0]) == "pod"


def test_flushed_routes_and_rules_come_back(site):
    site.network()
    a, pod = site.start("a", args=QUICK), site.pod()
    added = a.add(pod, config=SERVICES).checked()
    a.kill()
    a.host.ip(f"route del {added.addresses[0]}/32")
    a.host.nft("flush ruleset")
    a.start()
    eventually(lambda: a.check(pod, added).ok)
    assert "podnic" in a.host.nft("list tables")


@pytest.mark.parametrize("retain", ["always", "never"])
def test_after_a_forced_release_the_wire_is_asked_and_the_old_node_falls_silent(site, retain):
    site.network(ranges=span(50, 50))
    a, b = site.start("a", "b")
    old, new = site.pod("old"), site.pod("new")
    wishes = {"args": {"K8S_POD_NAME": "db-0", "PODNIC_RETAIN": retain}}
    first = a.add(old, **wishes).checked()
    a.kill()
    end_hold(site.store, site.claims()[0], "Forced")

    for _ in range(2):
        refused = b.add(new, **wishes)
        assert (refused.code, f"{first.mac} answers" in refused.message) == (11, True)
        assert (new.link_names(), site.who_answers("192.0.2.50")) == (["lo"], "old")
    a.start()
    assert old.link_names() == ["lo"]
    assert b.add(new, **wishes).checked().addresses == first.addresses
    assert (site.who_answers("192.0.2.50"), site.claims()[0].status.fence) == ("new", None)


def test_a_running_daemon_obeys_a_forced_release(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    a.add(pod, **named("db")).checked()
    end_hold(lan.store, lan.claim(), "Forced")
    eventually(lambda: pod.link_names() == ["lo"], timeout=8)


@pytest.mark.parametrize("address", ["192.0.2.2", "2001:db8::2"])
def test_a_pool_can_ask_for_a_probe_before_first_use(lan, address):
    lan.network(ipv6=True, probe=True)
    for name in ("blue", "blue6"):
        lan.edit_pool(name, ranges=[])
    a, pod = lan.nodes[0], lan.pod()
    refused = a.add(pod, args={"IP": address})
    assert f"{lan.fabric.neighbour.link('eth0').mac} answers" in refused.message
    assert (refused.code, lan.allocated()) == (11, [])
    a.add(pod, args={"IP": "192.0.2.50,2001:db8::50"}).checked()


def test_a_restored_store_hands_out_no_live_address_and_cuts_off_no_pod(site, tmp_path):
    site.network(ranges=span(50, 53))
    a, b = site.start("a", "b")
    moved, young, clashing = site.pod("moved"), site.pod("young"), site.pod("clashing")
    gone = site.pod("gone")
    a.add(gone, args={"PODNIC_CLAIM": "old", "IP": "192.0.2.53"}).checked()
    a.add(moved, **named("db")).checked()
    database = site.store.url.removeprefix("sqlite:")
    with (
        closing(sqlite3.connect(database)) as live,
        closing(sqlite3.connect(tmp_path / "b")) as copy,
    ):
        live.backup(copy)
        a.delete(moved).checked()
        a.delete(gone).checked()
        run = a.host.run
        run(sys.executable, "-m", "podnic", "delete", "claim", "old", "--store", a.store)
        running = {
            "moved": b.add(moved, **named("db")).checked(),
            "clashing": b.add(clashing, args=pod_args(clashing, IP="192.0.2.53")).checked(),
            "young": a.add(young).checked(),
        }
        a.stop()
        b.stop()
        copy.backup(live)
    site.edit_pool(paused=True)
    a.start()
    b.start()

    def recorded(name):
        return site.store.get(NICNode, name).status.conditions[0]

    eventually(lambda: recorded("b").status == "False")
    assert "pod clashing runs with" in recorded("b").message
    assert "taken by claim default/old" in recorded("b").message
    assert (recorded("a").status, site.claim().status.holder.node) == ("True", "b")
    assert a.add(site.pod()).code == 11

    run(sys.executable, "-m", "podnic", "delete", "claim", "old", "--store", a.store)
    eventually(lambda: recorded("b").status == "True")
    site.edit_pool(paused=False)
    for name, added in running.items():
        assert site.who_answers(added.addresses[0]) == name
    assert site.allocated() == sorted(added.addresses[0] for added in running.values())
    assert [a.add(site.pod()).ok for _ in range(2)] == [True, False]
    assert site.store.get(IPPool, "blue").status.suspects == ()


def on_tmpfs(site, options):
    """A command that runs node a's daemon with a state directory of its own."""
    state = site.fabric.directory / "a" / "state"
    state.mkdir(parents=True, exist_ok=True)
    mounting = f'mount -t tmpfs -o {options} tmpfs {state} && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mounting, "sh", sys.executable, "-m", "podnic"]


def test_a_full_disk_gives_a_clear_error_and_del_still_works(site):
    site.network()
    a, pod = site.start("a", command=on_tmpfs(site, "size=1m")), site.pod()
    a.add(pod).checked()
    inside = ["nsenter", f"--mount=/proc/{a.process.pid}/ns/mnt", "sh", "-c"]
    a.host.run(*inside, f"cat /dev/zero > {a.state_dir}/ballast", check=False)
    refused = a.add(site.pod())
    assert (refused.code, "cannot write the journal" in refused.message) == (5, True)
    assert len(site.allocated()) == len(site.claims()) == 1
    a.delete(pod).checked()
    assert (site.allocated(), pod.link_names()) == ([], ["lo"])
    a.host.run(*inside, f"rm {a.state_dir}/ballast")
    a.add(pod).checked()


def test_a_read_only_state_directory_stops_start_up_and_no_pod(site):
    site.network()
    a, pod = site.start("a"), site.pod()
    (address,) = a.add(pod).checked().addresses
    a.stop()
    a.command = on_tmpfs(site, "ro")
    assert a.start(wait=False).process.wait(60) == 1
    assert "--state-dir: cannot write in" in a.log().splitlines()[-1]
    assert (site.who_answers(address), site.allocated()) == ("pod", [address])
