"""What ends a hold, and what does not. Real daemons and a controller, on a real API server."""

import pytest

from podnic.model.kube.core import OUT_OF_SERVICE_TAINT
from podnic.model.objects.cloud_nic import CloudNIC
from tests.faults.invariants import await_settled
from tests.support.objects import span
from tests.support.waiting import eventually


def brief(options):
    return {**options, "config": {"timeoutSeconds": 2}}


def test_a_healthy_node_lets_go_of_a_pod_that_is_gone_but_not_of_a_terminating_one(kube_rig):
    rig = kube_rig
    rig.network()
    a, b = rig.start("a", "b")
    first, as_first = rig.bound_pod("first", a, claim="db")
    second, as_second = rig.bound_pod("second", b, claim="db")
    third, as_third = rig.bound_pod("third", a, claim="db")
    (address,) = a.add(first, **as_first).checked().addresses

    rig.apiserver.api.http.delete("/api/v1/namespaces/default/pods/first").raise_for_status()
    assert b.add(second, **brief(as_second)).code == 11
    assert rig.who_answers(address) == "first"

    rig.force_delete(first)
    assert b.add(second, **as_second).checked().addresses == [address]
    assert rig.who_answers(address) == "second"

    rig.apiserver.api.patch("Pod", "second/status", {"status": {"phase": "Failed"}})
    assert a.add(third, **as_third).checked().addresses == [address]
    assert rig.who_answers(address) == "third"
    await_settled(rig)


def test_a_silent_node_keeps_its_hold_until_the_taint_and_then_the_wire_decides(kube_rig):
    rig = kube_rig
    rig.network()
    rig.start_controller()
    a, b = rig.start("a", "b")
    old, as_old = rig.bound_pod("old", a, claim="db")
    new, as_new = rig.bound_pod("new", b, claim="db")
    other, as_other = rig.bound_pod("other", a)
    first = a.add(old, **as_old).checked()
    a.add(other, **as_other).checked()
    rig.cut_off(a.host)
    rig.force_delete(old)
    rig.apiserver.api.http.delete("/api/v1/nodes/a").raise_for_status()

    waiting = b.begin("ADD", new, **as_new)
    rig.await_event(new, "node a", OUT_OF_SERVICE_TAINT, "podnic release db -n default --force")
    assert (waiting.done, rig.claim().status.holder.node) == (False, "a")

    taint = {"key": OUT_OF_SERVICE_TAINT, "value": "nodeshutdown", "effect": "NoExecute"}
    node = {"metadata": {"name": "a"}, "spec": {"taints": [taint]}}
    rig.apiserver.api.create({"apiVersion": "v1", "kind": "Node", **node})
    refused = waiting.wait()
    assert (refused.code, f"{first.mac} answers" in refused.message) == (11, True)
    assert rig.who_answers(first.addresses[0]) == "old"

    eventually(lambda: len(rig.claims()) == 1)
    rig.connect(a.host)
    eventually(lambda: old.link_names() == other.link_names() == ["lo"])
    rig.await_event(other, "took eth0 away", "recreate the pod")
    second = b.add(new, **as_new).checked()
    assert (second.addresses, second.mac) == (first.addresses, first.mac)
    assert rig.who_answers(first.addresses[0]) == "new"
    await_settled(rig)


def test_on_a_silent_vm_the_cloud_ends_the_hold_once_the_pod_is_gone(kube_rig):
    rig = kube_rig
    rig.cloud_network("a", "b")
    rig.start_controller()
    a, b = rig.start("a", "b")
    old, as_old = rig.bound_pod("old", a, claim="db")
    new, as_new = rig.bound_pod("new", b, claim="db")
    first = a.add(old, **as_old).checked()
    a.kill()

    assert b.add(new, **brief(as_new)).code == 11
    assert rig.who_answers(first.addresses[0]) == "old"

    rig.force_delete(old)
    second = b.add(new, **as_new).checked()
    assert (second.addresses, second.mac) == (first.addresses, first.mac)
    assert (old.link("eth0"), rig.who_answers(first.addresses[0])) == (None, "new")
    assert rig.claim().status.history[-1].ended_by == "CloudDetached"
    assert [nic.status.node for nic in rig.store.list(CloudNIC)] == ["b"]
    a.start()
    await_settled(rig)


def test_without_the_api_server_add_fails_and_del_is_replayed_later(kube_rig):
    rig = kube_rig
    # Too small for an early claim, which for `late` would race the outage.
    rig.network("device", ranges=span(50, 59))
    a = rig.start("a", nics=3)
    wishes = {"stays": {}, "kept": {"claim": "db"}, "plain": {}}
    pods = {name: rig.bound_pod(name, a, **wish) for name, wish in wishes.items()}
    added = {name: a.add(pod, **options).checked() for name, (pod, options) in pods.items()}
    late, as_late = rig.bound_pod("late", a)
    rig.cut_off(a.host)

    a.delete(pods["kept"][0]).checked()
    assert a.add(late, **as_late).code == 11
    a.kill()
    a.start()
    a.delete(pods["plain"][0]).checked()
    assert (a.add(late, **as_late).code, a.status().code) == (11, 50)
    assert [pod.link_names() for pod in (pods["kept"][0], pods["plain"][0], late)] == [["lo"]] * 3
    assert (rig.who_answers(added["stays"].addresses[0]), len(rig.allocated())) == ("stays", 3)

    rig.connect(a.host)
    await_settled(rig)
    assert rig.allocated() == sorted(added["stays"].addresses + added["kept"].addresses)
    a.add(late, **as_late).checked()


@pytest.mark.full
def test_an_api_server_that_hangs_and_then_acts_on_old_requests_leaks_nothing(kube_rig):
    rig = kube_rig
    rig.network()
    a = rig.start("a")
    old, as_old = rig.bound_pod("old", a)
    new, as_new = rig.bound_pod("new", a)
    a.add(old, **as_old).checked()
    rig.start_controller()
    rig.apiserver.pause()
    try:
        calls = [a.begin("DEL", old), a.begin("ADD", new, **as_new)]
        assert [call.wait().code for call in calls] == [0, 11]
        assert old.link_names() == new.link_names() == ["lo"]
    finally:
        rig.apiserver.resume()
    a.delete(new).checked()
    rig.force_delete(new)
    await_settled(rig)
    assert rig.allocated() == []
