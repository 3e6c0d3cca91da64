"""Placement under the real kube-scheduler."""

from collections import Counter

from podnic.model.kube.pod import Pod
from podnic.model.lifecycle import holds
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from tests.support.objects import pool, vxnet
from tests.support.scheduling.bench import REQUIRED, ZONE, addresses, on_node, selecting
from tests.support.scheduling.stage import soon


def test_a_pod_waits_with_every_nodes_reason_and_is_retried_when_one_goes(stage):
    stage.network(vxnet(), pool(default=True, nodeSelector=selecting(ZONE, "z1")))
    stage.node("a", "z1", {"lan": 0})
    stage.node("b", "z1", {"other": None})
    stage.node("c", "z2")
    soon(lambda: len(stage.ask("filter", ["a", "b", "c"])["FailedNodes"]) == 3)

    stage.pod("web")
    stage.pod("agent", hostNetwork=True)

    stage.pending(
        "web",
        "1 node(s) have no free NIC on VxNet lan (podnic)",
        "1 node(s) cannot reach VxNet lan (podnic)",
        "1 node(s) are outside the nodeSelector of pool blue (podnic)",
    )
    stage.placed("agent")
    assert stage.get("agent").metadata.annotations == {}
    # No Node and no pod changes here, so only podnic can wake the scheduler.
    stage.report("a", lan=1)
    assert stage.placed("web") == "a"


def test_a_burst_gets_no_more_nics_or_addresses_than_there_are(stage):
    stage.network(vxnet(), pool(ranges=addresses(1, 3)), pool("red", subnet="198.51.100.0/24"))
    for name, free in {"a": 1, "b": 2, "c": 5}.items():
        stage.node(name, reach={"lan": free})
    stage.scheduler.pause()
    for index in range(5):
        stage.pod(f"blue-{index}", wishes={"pool": "blue"}, priority="polite")
    for index in range(8):
        stage.pod(f"red-{index}", wishes={"pool": "red"})

    stage.scheduler.resume()

    def settled():
        pods = stage.store.list(Pod)
        placed = [pod for pod in pods if pod.node]
        return len(placed) >= 8 and all(pod.node or pod.unschedulable for pod in pods) and placed

    placed = soon(settled)
    assert Counter(pod.node for pod in placed) == {"a": 1, "b": 2, "c": 5}
    assert sum(pod.name.startswith("blue") for pod in placed) <= 3


def test_a_pod_returns_to_the_node_that_had_its_nic(stage):
    stage.network(vxnet(), pool(default=True))
    for name in "abc":
        stage.node(name)
    stage.pod("ballast", "b", cpu="3", hostNetwork=True)
    stage.run("db", "b", {"claim": "db"})
    stage.finish("db")
    soon(lambda: stage.ask("prioritize", ["b"], {"claim": "db"})[0]["Score"])

    stage.pod("db", wishes={"claim": "db"}, cpu="100m")

    assert stage.placed("db") == "b"


def test_node_labels_follow_reach_and_serve_in_node_affinity(stage):
    stage.node("a", reach={"lan": None})
    stage.node("b", reach={"lan": None, "dmz": None})
    affinity = {"nodeAffinity": {REQUIRED: selecting("vxnet.podnic.io/dmz", "true")}}

    stage.pod("web", affinity=affinity, hostNetwork=True)

    assert stage.placed("web") == "b"
    stage.report("b", lan=None)
    stage.store.delete(stage.store.get(NICNode, "a"))
    soon(lambda: stage.reach_labels("a") == {})


def test_followers_wait_for_a_leader_and_never_for_themselves_or_each_other(stage):
    stage.network(vxnet(), pool(default=True))
    for name in "abc":
        stage.node(name)
    followers = {
        "one": {"colocate-with": "vip"},
        "two": {"colocate-with": "vip"},
        "own": {"colocate-with": "mine", "claim": "mine"},
        "twin": {"colocate-with": "mine", "claim": "mine"},
    }
    for name, wishes in followers.items():
        stage.pod(name, wishes=wishes)
    for name, wishes in followers.items():
        stage.pending(name, f"no other pod that holds claim {wishes['colocate-with']}")

    stage.run("leader", "c", {"claim": "vip"}, cpu="3")

    assert [stage.placed("one"), stage.placed("two")] == ["c", "c"]
    assert [stage.get("own").node, stage.get("twin").node] == ["", ""]


def held_back_daemon_pod(stage, node):
    """A gate keeps it from the scheduler, so all that happens to its NIC happens early."""
    options = {"owner": ("DaemonSet", "agent"), "affinity": on_node(node)}
    stage.pod("new", wishes={"retain": "workload"}, schedulingGates=[{"name": "wait"}], **options)


def test_a_daemonset_pods_claim_is_sent_to_its_node_before_it_is_bound(stage):
    stage.network(vxnet(), pool(default=True))
    stage.node("a")
    stage.node("b")
    first = stage.run("old", "b", {"retain": "workload"}, owner=("DaemonSet", "agent"))
    stage.finish("old")

    held_back_daemon_pod(stage, "b")

    def move():
        return stage.store.get(NICClaim, first.name, "default").status.move

    assert soon(move).node == "b"
    stage.api.patch("Pod", "new", {"spec": {"schedulingGates": None}})
    assert stage.placed("new") == "b"
    second = stage.add("new")
    assert (second.ips, holds.Hold.on(second).epoch) == (first.ips, 2)
    soon(lambda: move() is None)


def test_a_daemonset_pods_first_cloud_nic_is_ordered_before_it_is_bound(stage):
    stage.network(vxnet(qingcloud={"id": "vxnet-abc123"}), pool(default=True))
    stage.node("a")
    stage.node("b")

    held_back_daemon_pod(stage, "b")

    [nic] = soon(lambda: stage.store.list(CloudNIC))
    assert (nic.spec.node, nic.spec.claim.name) == ("b", "agent.b.podnic.eth0")
    stage.finish("new")
    soon(lambda: not stage.store.list(NICClaim))


def test_the_stock_preemption_evicts_only_where_the_pod_can_have_its_address(stage):
    stage.network(vxnet(), pool())
    stage.node("a", reach={"other": None})
    stage.node("b")
    stage.pod("cheap", "a", cpu="4")
    stage.pod("dear", "b", cpu="4", priority="middle")

    stage.pod("vip", wishes={"pool": "blue"}, cpu="1", priority="high")

    assert soon(stage.terminating) == ["dear"]
    stage.finish("dear")
    assert stage.placed("vip") == "b"
