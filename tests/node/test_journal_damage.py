"""Whatever the journal says after a restart, a running pod keeps its network."""

import shutil

import pytest

from podnic.lab import traffic
from tests.faults.invariants import await_settled
from tests.faults.rig import SERVICES
from tests.node.test_clones import faults
from tests.node.test_recovery import each_provider, edit_journal
from tests.support.node.site import QUICK, named
from tests.support.waiting import eventually

WRONG_VALUES = {
    "phase": ("Adding", "Leaving", "Releasing"),
    "sandbox.cookie": (1,),
    "sandbox.nsid": (1,),
    "sandbox.bootID": ("another",),
    "sandbox.nodeCookie": (1,),
    "nic.index": (7,),
    "containerId": ("another",),
    "claim.metadata.name": ("another",),
    "claim.metadata.uid": ("another",),
    "claim.status.epoch": (9,),
    "claim.status.addresses[0]": ("192.0.2.9/24",),
}


def set_field(node, path, value):
    edit_journal(node, "UPDATE attachments SET record = json_set(record, ?, ?)", f"$.{path}", value)


def assert_unharmed(rig, node, pod, added):
    (address,) = added.addresses
    assert (rig.who_answers(address), traffic.ask(node.host, address).name) == (pod.name,) * 2
    node.check(pod, added).checked()
    assert (faults(node), rig.allocated()) == ("", [address])


def assert_del_works(rig, node, pod):
    node.delete(pod).checked()
    await_settled(rig)
    assert pod.link_names() == ["lo"]


@each_provider
def test_any_lost_tail_of_the_log(rig, provider):
    rig.network(provider)
    a, pod = rig.start("a", nics=1), rig.pod()
    added = a.add(pod, config=SERVICES).checked()
    a.kill()
    saved = {path: path.read_bytes() for path in a.state_dir.glob("journal.db*")}
    log = a.state_dir / "journal.db-wal"
    for cut in range(100, len(saved[log]) + 4096, 4096):
        a.kill()
        for path, content in saved.items():
            path.write_bytes(content[:-cut] if path == log else content)
        a.start()
        assert_unharmed(rig, a, pod, added)
    assert_del_works(rig, a, pod)


@each_provider
def test_any_wrong_value_in_a_record(rig, provider):
    rig.network(provider)
    a, pod = rig.start("a", nics=1), rig.pod()
    added = a.add(pod, config=SERVICES).checked()
    for path, values in WRONG_VALUES.items():
        for value in values:
            a.kill()
            set_field(a, path, value)
            a.start()
            assert_unharmed(rig, a, pod, added)
    assert_del_works(rig, a, pod)
    a.add(pod).checked()


def test_a_lease_that_the_record_has_lost_is_still_extended(rig):
    rig.network(leaseSeconds=600)
    a, pod = rig.start("a"), rig.pod()
    a.add(pod).checked()
    a.kill()
    set_field(a, "config.leaseSeconds", None)
    a.start().stop()
    query = "SELECT json_extract(record, '$.config.leaseSeconds') FROM attachments"
    assert edit_journal(a, query) == [(600,)]


@each_provider
def test_an_intact_record_is_left_as_it_is(rig, provider):
    rig.network(provider, leaseSeconds=600)
    a = rig.start("a", nics=1)
    a.add(rig.pod(), config=SERVICES).checked()
    a.stop()
    query = "SELECT json_remove(record, '$.routesSeen') FROM attachments"  # A renewal adds those.
    written = edit_journal(a, query)
    a.start().stop()
    assert edit_journal(a, query) == written


@each_provider
@pytest.mark.parametrize("sandbox", ["the same", "another"])
def test_a_stale_copy(rig, provider, sandbox):
    rig.network(provider, leaseSeconds=600)
    a, old = rig.start("a", nics=1), rig.pod("old")
    a.add(old, config=SERVICES, **named("db")).checked()
    copy = shutil.copytree(a.state_dir, a.directory / "copy")
    a.delete(old).checked()
    pod = old if sandbox == "the same" else rig.pod("new")
    added = a.add(pod, config=SERVICES, **named("db")).checked()
    a.kill()
    shutil.rmtree(a.state_dir)
    copy.rename(a.state_dir)
    a.start()
    assert_unharmed(rig, a, pod, added)
    assert_del_works(rig, a, pod)
    a.add(pod).checked()


def test_nothing_is_undone_while_the_store_cannot_be_asked(kube_rig):
    rig = kube_rig
    rig.network()
    a = rig.start("a")
    pod, options = rig.bound_pod("web", a)
    added = a.add(pod, config=SERVICES, **options).checked()
    a.kill()
    set_field(a, "phase", "Adding")
    rig.cut_off(a.host)
    a.start()
    assert rig.who_answers(added.addresses[0]) == "web"
    rig.connect(a.host)
    eventually(lambda: a.status().ok)
    assert_unharmed(rig, a, pod, added)


@pytest.mark.parametrize("path", ["phase", "nic.provider"])
def test_a_record_from_a_later_release_is_kept_with_its_address(rig, path):
    rig.network()
    a, pod = rig.start("a", args=QUICK), rig.pod()
    added = a.add(pod).checked()
    a.stop()
    set_field(a, path, "Later")
    written = edit_journal(a, "SELECT record FROM attachments")
    a.start()

    assert f"{path} is 'Later'" in faults(a)
    assert rig.who_answers(added.addresses[0]) == "pod"
    a.gc().checked()
    a.delete(pod).checked()
    assert "newer podnic" in a.add(pod, **named("other"), env={"CNI_NETNS": rig.pod().path}).message
    pod.close()
    a.restart()
    a.stop()
    assert edit_journal(a, "SELECT record FROM attachments") == written
    assert rig.allocated() == added.addresses


def test_fields_from_a_later_release_survive(rig):
    rig.network()
    a, pod = rig.start("a"), rig.pod()
    added = a.add(pod, config=SERVICES).checked()
    a.stop()
    set_field(a, "later", "kept")
    set_field(a, "phase", "Adding")
    a.start()
    assert_unharmed(rig, a, pod, added)
    a.stop()
    assert edit_journal(a, "SELECT json_extract(record, '$.later') FROM attachments") == [("kept",)]
