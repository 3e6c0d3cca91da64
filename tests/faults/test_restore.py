"""The restore procedure of docs/failures.md, under running pods."""

import json
import sqlite3
from contextlib import closing

import pytest

from podnic.lab.node import pod_args
from podnic.model.base import now
from podnic.model.objects.nic_node import NICNode
from podnic.store.urls import open_store
from tests.faults.invariants import await_settled
from tests.support.node.site import QUICK
from tests.support.objects import span
from tests.support.waiting import eventually


@pytest.fixture(params=["rig", pytest.param("kube_rig", marks=pytest.mark.full)])
def site(request):
    return request.getfixturevalue(request.param)


def add(rig, node, name, **wishes):
    if rig.apiserver:
        pod, options = rig.bound_pod(name, node, **wishes)
    else:
        pod = rig.pod(name)
        names = {"claim": "PODNIC_CLAIM", "ip": "IP"}
        options = {"args": pod_args(pod, **{names[key]: value for key, value in wishes.items()})}
    return pod, node.add(pod, **options)


def back_up(rig):
    """Returns the function that restores."""
    if rig.apiserver:
        snapshot = rig.apiserver.snapshot()
        return lambda: rig.apiserver.restore(snapshot)
    live, saved = rig.store.url.removeprefix("sqlite:"), rig.fabric.directory / "backup.db"

    def copy(source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)

    copy(live, saved)
    return lambda: copy(saved, live)


def start_and_await_reports(rig):
    began = now()
    for node in rig.nodes:
        node.start()
    rig.start_controller()

    def has_reported(node):
        report = rig.store.get(NICNode, node.name)
        return report and report.status.reconciled_at and report.status.reconciled_at > began

    eventually(lambda: all(map(has_reported, rig.nodes)))


def conflict_on(rig, node):
    (condition,) = rig.store.get(NICNode, node.name).status.conditions
    return condition.message


def assert_all_answer(rig, running):
    assert {name: rig.who_answers(address) for name, address in running.items()} == {
        name: name for name in running
    }


def test_an_older_backup_hands_out_no_live_address_and_cuts_off_no_pod(site):
    rig = site
    rig.network(ranges=span(50, 54))
    a, b = rig.start("a", "b", args=QUICK)
    gone, _ = add(rig, a, "gone", claim="old", ip="192.0.2.53")
    left, _ = add(rig, a, "left", claim="db")
    running = {"steady": add(rig, a, "steady")[1].checked().addresses[0]}
    later = {"moved": (b, {"claim": "db"}), "clashing": (b, {"ip": "192.0.2.53"}), "young": (a, {})}
    # A pod that the backup lacks is gone as far as Kubernetes knows, and kubelet would kill it.
    calls = {
        name: rig.bound_pod(name, node, **wishes)
        for name, (node, wishes) in later.items()
        if rig.apiserver
    }
    restore = back_up(rig)

    for pod in (gone, left):
        a.delete(pod).checked()
    rig.podnic("delete", "claim", "old")
    for name, (node, wishes) in later.items():
        pod, options = calls.get(name, (None, None))
        added = node.add(pod, **options) if pod else add(rig, node, name, **wishes)[1]
        running[name] = added.checked().addresses[0]

    rig.stop_everything()
    restore()
    rig.edit_pool(paused=True)
    start_and_await_reports(rig)

    eventually(lambda: "db" not in conflict_on(rig, b) and rig.claim().status.holder)
    assert "pod clashing runs with 192.0.2.53" in conflict_on(rig, b)
    assert "taken by claim default/old" in conflict_on(rig, b)
    assert "Conflict" in rig.podnic("get", "nodes")
    assert (conflict_on(rig, a), rig.claim().status.holder.node) == ("", "b")
    assert add(rig, a, "early")[1].code == 11
    assert_all_answer(rig, running)

    rig.podnic("delete", "claim", "old")
    eventually(lambda: not conflict_on(rig, b))
    rig.edit_pool(paused=False)
    await_settled(rig)
    assert rig.allocated() == sorted(running.values())
    eventually(lambda: add(rig, a, f"last{len(rig.fabric.sandboxes())}")[1].ok)
    assert "is full" in add(rig, a, "surplus")[1].message
    assert_all_answer(rig, running)


def test_unpausing_over_a_conflict_lets_the_store_win(rig):
    rig.network()
    a = rig.start("a", args=QUICK)
    gone, _ = add(rig, a, "gone", claim="old", ip="192.0.2.53")
    restore = back_up(rig)
    a.delete(gone).checked()
    rig.podnic("delete", "claim", "old")
    clashing, _ = add(rig, a, "clashing", ip="192.0.2.53")
    rig.stop_everything()
    restore()
    rig.edit_pool(paused=True)
    start_and_await_reports(rig)
    assert (bool(conflict_on(rig, a)), rig.who_answers("192.0.2.53")) == (True, "clashing")

    rig.edit_pool(paused=False)
    await_settled(rig)
    assert (clashing.link_names(), [each.name for each in rig.claims()]) == (["lo"], ["old"])


def test_a_lost_store_comes_back_from_an_export_and_the_nodes(rig):
    rig.network()
    a, b = rig.start("a", "b", args=QUICK)
    idle, kept = add(rig, a, "idle", claim="idle")
    a.delete(idle).checked()
    running = {"db": add(rig, a, "db", claim="db")[1].checked().addresses[0]}
    export = rig.fabric.directory / "export.yaml"
    export.write_text(rig.podnic("export"))
    running["young"] = add(rig, b, "young")[1].checked().addresses[0]

    rig.stop_everything()
    rig.store.close()
    for part in rig.fabric.directory.glob("store.db*"):
        part.unlink()
    rig.podnic("apply", "-f", export, "--paused")
    with closing(open_store(a.store)) as rig.store:
        start_and_await_reports(rig)
        listed = json.loads(rig.podnic("get", "claims", "-o", "json"))["items"]
        holders = [each.get("status", {}).get("holder", {}).get("pod") for each in listed]
        assert sorted(filter(None, holders)) == ["db", "young"]
        rig.podnic("apply", "-f", export)

        await_settled(rig)
        assert_all_answer(rig, running)
        again = add(rig, b, "again", claim="idle")[1].checked()
        assert (again.addresses, again.mac) == (kept.addresses, kept.mac)
