"""Cross-node preemption under the real kube-scheduler."""

import pytest

from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from tests.support.objects import pool, vxnet
from tests.support.scheduling.bench import HOST, ZONE, addresses, apart, selecting, spread
from tests.support.scheduling.stage import soon

FOO = {"foo": ""}
CONSTRAINTS = {
    "spread": {"topologySpreadConstraints": [spread(ZONE, **FOO)]},
    "anti-affinity": {"affinity": apart(ZONE, **FOO)},
}
ON_B = {"nodeSelector": {HOST: "b"}}


def two_pods_in_one_zone(stage, slots=0):
    stage.node("a", "zone1")
    stage.node("b", "zone1")
    stage.node("x", "zone2", pods=slots)
    stage.pod("pod-a", "a", labels=FOO)
    stage.pod("pod-b", "b", labels=FOO)
    if slots:
        stage.pod("occupant", "x", priority="high")


def evicted_for(stage, name):
    stage.told(name, "Preempting")
    return stage.terminating()


def spared_by(stage, name):
    why = stage.told(name, "PreemptionSkipped")
    assert stage.terminating() == []
    return why


@pytest.mark.parametrize("slots", [0, 1])
@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_upstreams_scenarios(stage, constraint, slots):
    two_pods_in_one_zone(stage, slots)

    stage.pod("vip", priority="high", labels=FOO, **CONSTRAINTS[constraint])

    assert evicted_for(stage, "vip") == ["pod-a", "pod-b"]
    assert "Evicted for pod default/vip (priority 100)" in stage.told("pod-b", "Preempted")
    assert f"{constraint} to hold in {ZONE}=zone1" in stage.told("vip", "Preempting")
    # A replacement comes while the victims terminate, and must not take their place.
    stage.pod("replacement", labels=FOO)
    stage.pending("replacement", "2 node(s) are kept for the more important pod default/vip")
    stage.finish("pod-a")
    stage.finish("pod-b")
    assert stage.placed("vip") in ("a", "b")
    assert len(stage.events("vip", "Preempting")) == 1


def test_a_replacement_that_gets_in_the_way_is_not_evicted_in_turn(stage):
    two_pods_in_one_zone(stage)
    stage.pod("vip", priority="high", **CONSTRAINTS["anti-affinity"])
    evicted_for(stage, "vip")

    stage.pod("again-a", "a", labels=FOO)
    stage.pod("again-b", "b", labels=FOO)
    stage.finish("pod-a")
    stage.finish("pod-b")

    assert "came after its first preemption" in spared_by(stage, "vip")


def test_a_new_leader_makes_no_second_round_while_victims_terminate(stage):
    small_pool(stage, 2)
    stage.run("victim", "a")
    stage.run("next-in-line", "a", priority="middle")
    stage.pod("vip", priority="high", **ON_B)
    assert evicted_for(stage, "vip") == ["victim"]

    stage.restart_controller()

    # The new leader comes to this pod only after it has considered the more important one.
    stage.pod("latecomer", priority="middle")
    stage.pod("bystander", "b", hostNetwork=True)
    stage.told("latecomer", "PreemptionSkipped")
    assert stage.terminating() == ["victim"]


def test_a_budget_that_allows_only_some_victims_saves_all(stage):
    two_pods_in_one_zone(stage)
    stage.budget(1, **FOO)

    stage.pod("vip", priority="high", **CONSTRAINTS["anti-affinity"])

    assert "disruption budget" in spared_by(stage, "vip")
    stage.budget(2, **FOO)
    assert evicted_for(stage, "vip") == ["pod-a", "pod-b"]


def test_a_constraint_that_is_not_evaluated_evicts_nothing_and_says_so(stage):
    two_pods_in_one_zone(stage)
    volume = {
        "name": "data",
        "iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2001-04.com.example:a", "lun": 0},
    }

    stage.pod("vip", priority="high", volumes=[volume], **CONSTRAINTS["anti-affinity"])

    assert "since it has the iscsi volume data" in spared_by(stage, "vip")


def small_pool(stage, size):
    stage.network(vxnet(), pool(default=True, ranges=addresses(1, size)))
    stage.node("a")
    stage.node("b")


def test_the_last_address_goes_from_the_least_important_pod_to_the_preemptor(stage):
    small_pool(stage, 4)
    stage.run("retained", "a", {"retain": "always"})
    stage.run("equal", "a", priority="high")
    stage.run("middling", "a", priority="middle")
    taken = stage.run("victim", "a").ips
    stage.pod("polite", priority="polite")
    stage.pending("polite", "pool blue is full")

    stage.pod("vip", priority="high", **ON_B)

    assert evicted_for(stage, "vip") == ["victim"]
    assert "needs an address of pool blue" in stage.told("victim", "Preempted")
    stage.pod("replacement")
    stage.pending("replacement", "pool blue is full")
    stage.finish("victim")
    assert stage.placed("vip") == "b"
    assert stage.add("vip").ips == taken
    assert stage.terminating() == []
    assert [stage.get("polite").node, stage.get("replacement").node] == ["", ""]


def test_an_address_is_kept_only_while_its_preemptor_exists(stage):
    small_pool(stage, 1)
    stage.run("victim", "a")
    stage.pod("vip", wishes={"retain": "always"}, priority="high", **ON_B)
    evicted_for(stage, "vip")
    stage.pod("replacement")
    stage.scheduler.pause()
    try:
        stage.finish("victim")
        assert [each.spec.claim.name for each in stage.store.list(Allocation)] == [
            "vip.podnic.eth0"
        ]

        stage.finish("vip")

        soon(lambda: not (stage.store.list(Allocation) or stage.store.list(NICClaim)))
    finally:
        stage.scheduler.resume()
    stage.placed("replacement")


def test_a_pod_that_would_keep_its_address_is_no_victim(stage):
    small_pool(stage, 1)
    stage.run("db-0", "a", owner=("StatefulSet", "db"))

    stage.pod("giant", priority="high", cpu="5", hostNetwork=True)
    stage.pending("giant", "Insufficient cpu")

    stage.pod("vip", priority="middle")

    assert "would keep a retained address" in spared_by(stage, "vip")
    assert stage.events("giant", "PreemptionSkipped") == [], "that case is the stock scheduler's"


def test_nothing_is_evicted_for_a_pod_that_would_still_not_fit(stage):
    small_pool(stage, 1)
    stage.run("holder", "a")
    stage.pod("ballast", "b", cpu="4", priority="high", hostNetwork=True)
    volume = stage.local_volume("data", selecting(HOST, "b"))

    stage.pod("vip", priority="high", cpu="1", volumes=[volume])

    assert "more cpu on node b and an address of pool blue" in spared_by(stage, "vip")
    stage.finish("ballast")
    assert evicted_for(stage, "vip") == ["holder"]
