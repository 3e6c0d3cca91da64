"""The extender's answers, from objects that are fed to it by hand."""

import json
from datetime import timedelta
from ipaddress import ip_address

import pytest

from podnic.model import annotations
from podnic.model.base import Metadata, now
from podnic.model.kube import multus
from podnic.model.kube.core import Namespace
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation, CloudNICReference
from podnic.model.objects.claim import Move
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.scheduler.network.judge import NO_DAEMON, SILENT_DAEMON
from tests.support.objects import claim, pool, vxnet
from tests.support.scheduling.bench import (
    ZONE,
    Bench,
    addresses,
    as_node,
    as_pod,
    daemon,
    node_document,
    on_node,
    selecting,
)

ALL = ["a", "b", "c"]
FULL = "node(s) have no address to give: pool blue is full"


@pytest.fixture
def bench():
    nodes = [as_node("a", "z1"), as_node("b", "z1"), as_node("c", "z2")]
    return Bench(vxnet(), pool(default=True), *nodes, *(daemon(name, lan=None) for name in ALL))


def shrink(bench, size):
    bench.put(pool(default=True, ranges=addresses(1, size)))


def stateful(name="db-0", node="", **options):
    return as_pod(name, node, owner=("StatefulSet", "db"), **options)


def released(bench, held):
    bench.put(idle := holds.release(held, now()))
    bench.remove(bench.view.holder_of(held))
    return idle


def test_each_node_gets_its_own_reason(bench):
    bench.put(pool(default=True, nodeSelector=selecting(ZONE, "z1")), daemon("b", other=None))
    bench.put(as_node("d", "z1"), as_node("e", "z1"), daemon("e", lan=0))

    assert bench.filter(as_pod("web"), [*"abcde", "unheard-of"]) == (
        ["a"],
        {
            "b": "node(s) cannot reach VxNet lan",
            "c": "node(s) are outside the nodeSelector of pool blue",
            "d": NO_DAEMON,
            "e": "node(s) have no free NIC on VxNet lan",
            "unheard-of": NO_DAEMON,
        },
    )


def test_whole_nodes_come_back_whole_and_keys_may_have_any_case(bench):
    bench.put(daemon("b"))
    nodes = [node_document(name) for name in ALL]
    request = {"pod": as_pod("web").to_wire(), "nodes": {"items": nodes}}

    reply = json.loads(bench.extender.filter(json.dumps(request).encode()))

    assert reply["Nodes"]["items"] == [nodes[0], nodes[2]]
    assert list(reply["FailedAndUnresolvableNodes"]) == ["b"]


def test_pods_that_podnic_does_not_serve_pass_untouched(bench):
    bench.remove(*(daemon(name) for name in ALL))
    assert bench.passes(as_pod("web")) == []
    assert bench.passes(as_pod("web", wishes={"pool": "nowhere"}, hostNetwork=True)) == ALL

    bench.put(pool(default=False))
    assert bench.filter(as_pod("web"), ["a", "unheard-of"]) == (["a", "unheard-of"], {})


def test_as_a_secondary_network_it_judges_only_the_interfaces_that_name_it(bench):
    on_overlay = as_pod("dns", "a")
    status = on_overlay.status.model_validate({"podIPs": [{"ip": "198.51.100.1"}]})
    bench.put(on_overlay.replace(status=status), daemon("a"))

    assert bench.passes(as_pod("plain")) == ALL
    assert bench.passes(as_pod("mistaken", wishes={"pool": "nope"})) == ALL
    assert bench.passes(as_pod("dual", wishes={"pool.net1": "blue"})) == ["b", "c"]


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        ({"pool": "bleu"}, "pool bleu does not exist; write blue"),
        ({"ip": "nonsense"}, "is not an IP address"),
        ({"colocate-with": "Not A Name"}, "annotation podnic.io/colocate-with"),
    ],
)
def test_a_wrong_annotation_is_the_reason(bench, wishes, words):
    passed, reasons = bench.filter(as_pod("web", wishes=wishes))

    assert passed == []
    assert words in reasons["a"]


def test_an_answer_is_not_remembered_past_a_change_of_the_pod_or_its_claim(bench):
    bench.put(pool(default=False), vxnet("dmz"), pool("red", vxnet="dmz"), daemon("c", dmz=None))
    web = as_pod("web", wishes={"claim": "late"})
    assert bench.passes(web) == ALL

    bench.put(claim("late", pools=["red"]).with_metadata(uid="late"))
    assert bench.passes(web) == ["c"]
    assert bench.passes(as_pod("web", wishes={"pool": "blue"})) == ["a", "b"]


def test_the_namespace_chooses_the_pool(bench):
    shop = Metadata(name="shop", annotations={annotations.POOL: "red"})
    bench.put(
        vxnet("dmz"), pool("red", vxnet="dmz"), daemon("c", dmz=None), Namespace(metadata=shop)
    )

    assert bench.passes(as_pod("web", namespace="shop")) == ["c"]


def test_a_plan_is_not_shared_with_a_namespace_that_the_pool_is_closed_to(bench):
    bench.put(pool(default=True, namespaceSelector={"matchLabels": {"team": "shop"}}))
    bench.put(shop := Namespace(metadata=Metadata(name="shop", labels={"team": "shop"})))
    assert bench.passes(as_pod("one", namespace="shop")) == ALL
    assert bench.passes(as_pod("two")) == []

    bench.put(shop.with_metadata(labels={}))
    assert bench.passes(as_pod("one", namespace="shop")) == []


def test_a_second_vxnet_stands_in_where_the_first_has_no_nic(bench):
    bench.put(vxnet("dmz"), pool("red", vxnet="dmz"))
    bench.put(daemon("a", lan=0, dmz=1), daemon("b", lan=0, dmz=0), daemon("c", lan=1, dmz=0))

    assert bench.passes(as_pod("web", wishes={"pool": "blue,red"})) == ["a", "c"]


@pytest.mark.parametrize("second", ["blue", "red,blue"])
def test_a_node_without_nics_for_two_interfaces_rules_out_no_other(bench, second):
    bench.put(vxnet("dmz"), pool("red", vxnet="dmz"))
    bench.put(daemon("a", lan=0, dmz=0), daemon("b", lan=2, dmz=2), daemon("c", lan=2, dmz=2))

    passed, reasons = bench.filter(as_pod("web", wishes={"pool": "blue,red", "pool.net1": second}))

    assert passed == ["b", "c"]
    assert "have no free NIC" in reasons["a"]


def test_a_full_pool_rejects_until_an_address_is_freed(bench):
    shrink(bench, 1)
    assert bench.passes(as_pod("web")) == ALL
    held = bench.run(as_pod("first", "a"), 1)
    assert bench.filter(as_pod("web")) == ([], dict.fromkeys(ALL, FULL))

    bench.remove(held, *bench.view.allocations.items())
    assert bench.passes(as_pod("web")) == ALL


def test_addresses_of_nodes_and_of_overlapping_pools_are_not_free(bench):
    shrink(bench, 2)
    bench.put(pool("red"), daemon("a", lan=None).with_spec(addresses=("192.0.2.1",)))
    assert bench.passes(as_pod("web")) == ALL

    bench.run(as_pod("other", "a", {"pool": "red"}), 2, pool="red")
    assert bench.passes(as_pod("web")) == []


def test_dual_stack_needs_an_address_of_each_family(bench):
    shrink(bench, 1)
    bench.put(pool("six", subnet="2001:db8::/64", default=True))
    bench.run(as_pod("first", "a"), 1)

    assert bench.filter(as_pod("web"))[1]["a"] == FULL
    assert bench.passes(as_pod("web", wishes={"pool": "six"})) == ALL


def test_a_fixed_address_must_be_free(bench):
    bench.run(as_pod("first", "a"), 7)

    assert "192.0.2.7 is taken" in bench.filter(as_pod("web", wishes={"ip": "192.0.2.7"}))[1]["a"]
    assert bench.passes(as_pod("web", wishes={"ip": "192.0.2.7,192.0.2.8"})) == ALL


@pytest.mark.parametrize("network", ["podnic", "underlay"])
def test_a_retained_claim_needs_no_free_address_and_draws_its_pod_home(bench, network):
    shrink(bench, 1)
    kept = claim(f"db-0.{network}.eth0", retain="workload")
    kept = kept.with_metadata(annotations={annotations.LINK: f"{network}/eth0"})
    released(bench, bench.run(stateful(node="b"), 1, kept))

    assert bench.passes(stateful()) == ALL
    assert bench.scores(stateful()) == {"a": 0, "b": 10, "c": 0}
    assert bench.passes(stateful("db-1")) == []


def cloud_nic(node, host, **spec):
    status = {"phase": "Attached", "node": node, "address": f"192.0.2.{host}/24", "pool": "blue"}
    spec = {"vxnet": "lan", "node": node, **spec}
    return CloudNIC.model_validate({"metadata": {"name": "nic"}, "spec": spec, "status": status})


def test_the_node_that_has_the_cloud_nic_is_preferred_and_needs_no_slot(bench):
    idle = released(bench, bench.run(stateful(node="a"), 1))
    bench.put(idle.with_status(cloud_nic="nic"), cloud_nic("c", 1, claim=idle.reference))
    bench.put(daemon("b", lan=0), daemon("c", lan=0))

    assert bench.passes(stateful()) == ["a", "c"]
    assert bench.scores(stateful()) == {"a": 0, "b": 0, "c": 10}


def test_a_spare_cloud_nic_has_an_address_to_give_unless_it_is_promised(bench):
    shrink(bench, 1)
    owned = Allocation.of(
        "lan", ip_address("192.0.2.1"), "blue", CloudNICReference(name="nic", uid="n")
    )
    bench.put(owned, cloud_nic("b", 1))
    assert bench.passes(as_pod("web")) == ALL
    assert bench.scores(as_pod("web")) == {"a": 0, "b": 3, "c": 0}

    bench.put(owned.with_spec(next=claim("vip").with_metadata(uid="vip").reference))
    assert bench.passes(as_pod("web")) == []


def test_a_pod_is_counted_once_at_every_step_from_the_filter_to_running(bench):
    shrink(bench, 2)
    bench.put(daemon("a", lan=2), daemon("b"), daemon("c"))
    first = as_pod("first")

    def room():
        supply = bench.judge.verdict(as_pod("probe"), now()).supply
        return supply.free_nics("lan", "a"), bench.passes(as_pod("one")), bench.passes(double)

    double = as_pod("two", wishes={"pool.net1": "blue"})
    assert room() == (2, ["a"], ["a"])
    bench.put(first)
    bench.passes(first)
    assert room()[1:] == (["a"], [])
    bench.put(first := first.with_spec(node_name="a"))
    assert room() == (1, ["a"], [])
    bench.run(first, 1)
    bench.put(first)
    assert room() == (1, ["a"], [])
    reported = daemon("a", lan=1)
    bench.put(reported.with_status(vxnets=(reported.reach("lan").replace(used_nics=1),)))
    assert room() == (1, ["a"], [])


def test_a_last_nic_that_another_pod_may_get_is_not_offered_twice(bench):
    bench.put(daemon("a", lan=1), daemon("b", lan=1), daemon("c", lan=2), first := as_pod("first"))
    assert bench.passes(first) == ALL
    assert bench.passes(as_pod("second")) == ["c"]

    bench.put(first.with_spec(node_name="a"))
    assert bench.passes(as_pod("second")) == ["b", "c"]


def listed(name, node=""):
    wishes = {"ip": "192.0.2.1,192.0.2.2", "retain": "always"}
    return as_pod(name, node, wishes, owner=("ReplicaSet", "web"))


def test_a_list_of_retained_addresses_serves_as_many_pods_as_it_has(bench):
    bench.run(listed("web-1", "a"), 1)
    assert bench.passes(listed("web-2")) == ALL

    bench.put(listed("web-2", "b"))
    assert "other pods hold all that the pod lists" in bench.filter(listed("web-3"))[1]["a"]


def test_a_machines_second_pod_needs_no_second_address_of_its_list(bench):
    def launcher(name, node=""):
        pod = as_pod(name, node, {"ip": "192.0.2.1,192.0.2.2"}, owner=("Machine", "db"))
        owner = pod.controller.replace(api_version="kubevirt.io/v1", kind="VirtualMachineInstance")
        return pod.with_metadata(owner_references=(owner,))

    bench.run(launcher("source", "a"), 1)
    bench.run(as_pod("other", "b"), 2)

    assert bench.passes(launcher("target")) == ALL


def test_a_daemonset_pod_is_judged_by_its_own_nodes_claim(bench):
    shrink(bench, 1)

    def agent(node, bound=False):
        owner, wishes = ("DaemonSet", "agent"), {"retain": "workload"}
        return as_pod("agent-x", node * bound, wishes, owner=owner, affinity=on_node(node))

    released(bench, bench.run(agent("b", bound=True), 1))

    assert bench.filter(agent("b"), ["b"]) == (["b"], {})
    assert bench.filter(agent("c"), ["c"]) == ([], {"c": FULL})


def test_a_move_steers_the_successor_for_a_minute(bench):
    idle = released(bench, bench.run(stateful(node="a"), 1))
    bench.put(
        idle.with_status(move=Move(node="c", podUID="old", requested_at=now() - timedelta(hours=1)))
    )

    def aged(seconds):
        return stateful().with_metadata(creation_timestamp=now() - timedelta(seconds=seconds))

    reason = "node(s) are not c, where claim db-0.podnic.eth0 is sent"
    assert bench.filter(aged(0)) == (["c"], {"a": reason, "b": reason})
    assert bench.passes(aged(45)) == ["c"]
    assert bench.passes(aged(61)) == ALL
    assert bench.passes(stateful("db-1")) == ALL


def test_a_follower_matches_neither_a_fellow_follower_nor_a_leaving_pod(bench):
    follower = as_pod("follower", wishes={"colocate-with": "vip"})
    held = bench.run(as_pod("fellow", "b", {"claim": "vip", "colocate-with": "vip"}), 1)
    assert bench.passes(follower) == []

    released(bench, held)
    bench.put(leader := as_pod("leader", "c", {"claim": "vip"}))
    assert bench.passes(follower) == ["c"]
    assert bench.passes(follower.with_metadata(namespace="other")) == []

    bench.put(leader.with_metadata(deletion_timestamp=now()))
    assert bench.passes(follower) == []


def test_the_stock_preemption_keeps_only_nodes_where_it_would_help(bench):
    shrink(bench, 2)
    bench.run(as_pod("plain", "a"), 1)
    bench.run(stateful(node="b"), 2)
    bench.put(daemon("c"))
    victims = {
        node: {"Pods": [{"UID": f"uid-{name}"}], "NumPDBViolations": 1}
        for node, name in {"a": "plain", "b": "db-0", "c": "plain"}.items()
    }
    request = {"Pod": as_pod("vip", priority=9).to_wire(), "NodeNameToMetaVictims": victims}

    reply = json.loads(bench.extender.preempt(json.dumps(request).encode()))

    assert reply == {"NodeNameToMetaVictims": {"a": victims["a"]}}


def test_beside_calico_only_pods_that_ask_for_podnic_are_judged(bench):
    def asking(name, node="", **more):
        pod = as_pod(name, node)
        return pod.with_metadata(annotations=more)

    fixed = {"cni.projectcalico.org/ipAddrs": '["10.244.1.5"]'}
    ours = {multus.DEFAULT_NETWORK: "underlay"}
    first = asking("first", "a", **ours, **{"podnic.io/retain": "never"})
    claim = bench.run(first, 1)
    holder = claim.status.holder.replace(default_network="kube-system/underlay")
    bench.put(claim.with_status(holder=holder))

    assert bench.passes(asking("calico", **fixed)) == ALL
    assert bench.passes(asking("second", **ours, **fixed)) == []
    assert bench.passes(asking("third", **{multus.DEFAULT_NETWORK: "podnic"}, **fixed)) == []


def test_a_node_whose_daemon_is_silent_gets_no_pod_until_it_reports(bench):
    def reported(name, seconds_ago):
        return daemon(name, lan=None).with_status(heartbeat=now() - timedelta(seconds=seconds_ago))

    bench.remove(*(daemon(name) for name in ALL))
    bench.put(reported("a", 120), reported("b", 90), reported("c", 0))
    assert bench.filter(as_pod("web")) == (["b", "c"], {"a": SILENT_DAEMON})
    assert bench.passes(as_pod("agent").with_spec(host_network=True)) == ALL

    bench.put(reported("a", 3600))  # Its clock is wrong, but it has just written.
    assert bench.passes(as_pod("web")) == ALL
