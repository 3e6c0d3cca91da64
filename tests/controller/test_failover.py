"""Which fenced pods are replaced, on a real API server, under the controller's own role."""

import time
from contextlib import closing

import pytest

from podnic.controller.context import Context
from podnic.controller.reconcilers import failover as reconciler
from podnic.controller.reconcilers import terms
from podnic.controller.view import View
from podnic.lab.traffic import Worker
from podnic.model import annotations
from podnic.model.base import now
from podnic.model.kube import multus
from podnic.model.kube.core import Node
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle.failover import TAINT, Silence, silent_together, why_left_alone
from podnic.model.objects.nic_node import FencedPod, NICNode
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Refused
from tests.support import kube, objects
from tests.support.controller import (
    bound,
    by_hand,
    edit,
    events,
    fresh,
    hold,
    leading,
    network,
    nic_node,
    reconcile,
)
from tests.support.waiting import eventually

OWNER = {
    "apiVersion": "apps/v1",
    "kind": "StatefulSet",
    "name": "db",
    "uid": "u",
    "controller": True,
}
ADMIN = [{"name": "c", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}]
DISK = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
POOL = objects.pool(failover=True, leaseSeconds=5)


def judged(spec=None, pool=POOL, owners=(OWNER,), notes=None, unleased=(), **fenced):
    metadata = {"ownerReferences": list(owners), "annotations": notes or {}}
    pod = Pod.model_validate(kube.pod_document("db-0", spec=spec, **metadata))
    fenced = {"pools": ["blue"], "interfaces": ["eth0"], **fenced}
    return why_left_alone(pod, FencedPod(namespace="", name="", uid="", **fenced), [pool], unleased)


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ({}, ""),
        ({"pool": POOL.with_spec(failover=False)}, "does not have failover"),
        ({"pool": POOL.with_spec(paused=True)}, "is paused"),
        ({"owners": ()}, "nothing would create it"),
        ({"owners": [OWNER | {"kind": "DaemonSet"}]}, "nothing would create it"),
        ({"interfaces": ["net1"]}, "eth0 has no lease"),
        ({"unleased": ["net2"]}, "net2 has no lease"),
        ({"notes": {multus.NETWORKS: "storage"}}, "net1 has no lease"),
        ({"notes": {multus.NETWORKS: "storage"}, "interfaces": ["eth0", "net1"]}, ""),
        ({"notes": {multus.NETWORK_STATUS: '[{"interface": "net3"}]'}}, "net3 has no lease"),
        ({"spec": {"containers": ADMIN}}, "NET_ADMIN"),
        ({"spec": {"ephemeralContainers": ADMIN}}, "NET_ADMIN"),
        ({"spec": {"containers": ADMIN}, "guarded": True}, ""),
        ({"spec": {"volumes": [DISK]}}, "volume data"),
        ({"spec": {"volumes": [{"name": "n", "nfs": {"path": "/"}}]}}, "volume n"),
        ({"spec": {"volumes": [{"name": "n", "nfs": {"readOnly": True}}]}}, ""),
        ({"spec": {"volumes": [{"name": "e", "emptyDir": {}}, {"name": "s", "secret": {}}]}}, ""),
        ({"spec": {"volumes": [DISK]}, "notes": {annotations.FAILOVER_WITH_VOLUMES: "true"}}, ""),
        ({"spec": {"volumes": [DISK]}, "notes": {annotations.FAILOVER_WITH_VOLUMES: "no"}}, "data"),
    ],
)
def test_a_pod_is_replaced_only_if_the_lease_has_fenced_all_of_it(case, why):
    assert why in judged(**case) if why else judged(**case) == ""


@pytest.mark.parametrize(
    ("others", "together"),
    [
        ([], 0),
        ([(15, 1)], 0),
        ([(15, 19)], 2),
        ([(15, 3600)], 0),  # dead long before
        ([(0, 50)], 0),  # not due yet
        ([(15, 19), *[(0, 50)] * 20], 2),  # none of them has been heard since
        ([(15, 19), *[(0, 3)] * 4], 0),
        ([(15, 19), (0, 70), *[(15, 1)] * 5], 3),
    ],
)
def test_nodes_that_fall_silent_together_are_told_from_one_that_dies(others, together):
    def silence(name, lease, seconds):
        node = {"metadata": {"name": str(name)}, "status": {"leaseSeconds": lease}}
        return Silence(NICNode.model_validate(node), seconds)

    one = silence("one", 15, 20)
    everyone = [one, *(silence(number, *each) for number, each in enumerate(others))]
    assert silent_together(one, everyone) == together


class World:
    def __init__(self, apiserver, store, as_controller):
        self.api, self.store, self.as_controller = apiserver.api, store, as_controller
        network(store, failover=True, leaseSeconds=5)

    def node(self, name, *taints):
        spec = {"taints": list(taints)}
        self.api.create(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec}
        )
        return nic_node(self.store, name, lease_seconds=1, heartbeat=now())

    def pod(self, name, node="a", owners=(OWNER,), **claim):
        made = self.api.create(kube.pod_document(name, node=node, ownerReferences=list(owners)))
        conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "Initialized")]
        self.api.patch("Pod", f"{name}/status", {"status": {"conditions": conditions}})
        holder = {"pod_uid": made["metadata"]["uid"], "interface": "eth0", "term": 0}
        hold(self.store, bound(self.store, name, **claim), node, name, **holder)

    def beat(self, node):
        return edit(
            self.store, node, lambda each: each.with_status(heartbeat=now(), lease_seconds=1)
        )

    def beating(self, *nodes):
        return Worker(lambda: ([self.beat(each) for each in nodes], time.sleep(0.1)))

    def pods(self):
        return {pod.name for pod in self.store.list(Pod)}

    def taints(self, name):
        return {each.key: each for each in self.store.get(Node, name).spec.taints}


@pytest.fixture
def world(rbac, kube_store, monkeypatch):
    monkeypatch.setattr(terms, "MARGIN_SECONDS", 2.0)
    with closing(KubernetesStore.connect(kube.controller_kubeconfig(rbac))) as as_controller:
        yield World(rbac, kube_store, as_controller)


def test_a_silent_node_is_tainted_and_loses_its_pods_until_it_is_heard_again(world):
    foreign = {"key": "x", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}
    dead, alive = world.node("a", foreign), world.node("b")
    world.pod("kept"), world.pod("plain", retain="never"), world.pod("bare", owners=())
    world.pod("elsewhere", "b")
    with world.beating(alive), leading(world.as_controller):
        eventually(lambda: world.pods() == {"bare", "elsewhere"})
        assert (TAINT in world.taints("a"), TAINT in world.taints("b")) == (True, False)
        (event,) = eventually(lambda: events(world.store, "LeaseExpired"))
        assert "nothing would create it again" in event.message
        bare = world.store.get(Pod, "bare", "default")
        assert [bare.condition(x).status for x in ("Ready", "Initialized")] == ["False", "True"]

        with world.beating(dead):
            eventually(lambda: not fresh(world.store, dead).status.lapse)
    assert TAINT not in world.taints("a")
    assert world.taints("a")["x"].time_added == foreign["timeAdded"]


def test_nothing_is_replaced_while_many_nodes_are_silent_or_as_they_come_back(world):
    a, b, c = (world.node(name) for name in "abc")
    world.pod("first"), world.pod("second", "b")
    world.beat(a), world.beat(b)
    with world.beating(c), leading(world.as_controller):
        eventually(lambda: len(events(world.store, "FailoverPaused")) == 2)
        with world.beating(b):
            eventually(lambda: not fresh(world.store, b).status.lapse)
            assert world.pods() == {"first", "second"}
            eventually(lambda: world.pods() == {"second"})  # It alone stays dead.


def test_a_controller_that_was_cut_off_counts_the_silence_again(world):
    node, in_touch = world.node("a"), [0.0]
    world.pod("db-0")
    with closing(Context(world.as_controller, in_touch_for=lambda: in_touch[0])) as context:
        view = View(context)
        ending, replacing = terms.Terms(context, view), reconciler.Failover(context, view)
        ending.listen()
        eventually(lambda: view.hearing.of("a").unchanged_for > 3.5)
        assert ending.reconcile(node.key) == 3
        in_touch[0] = 100
        ending.reconcile(node.key)
        eventually(lambda: view.hearing.of("a").node.has_lapsed)
        in_touch[0] = 1
        assert (replacing.reconcile(node.key), world.pods()) == (2, {"db-0"})
        in_touch[0] = 100
        replacing.reconcile(node.key)
    assert world.pods() == set()


def test_replacements_are_rate_limited_and_a_new_leader_finishes_them(world, monkeypatch):
    monkeypatch.setattr(reconciler, "BURST", 2)
    monkeypatch.setattr(reconciler, "PER_SECOND", 0.001)
    world.node("a")
    for number in range(3):
        world.pod(f"db-{number}", retain="never")
    with leading(world.as_controller):
        eventually(lambda: len(events(world.store, "FailedOver")) == 2)
    assert len(world.pods()) == 1
    with leading(world.as_controller):
        eventually(lambda: not world.pods())


def test_pods_that_outlast_their_deletion_hold_up_no_other(world, monkeypatch):
    monkeypatch.setattr(reconciler, "BURST", 1)
    world.node("a")
    for name in ("a-kept", "b-protected", "c-plain"):
        world.pod(name)
    world.api.patch("Pod", "a-kept", {"metadata": {"finalizers": ["example.com/keep"]}})
    delete = world.as_controller.force_delete

    def protected(pod):
        if pod.name == "b-protected":
            raise Refused("a webhook says no")
        delete(pod)

    monkeypatch.setattr(world.as_controller, "force_delete", protected)
    with leading(world.as_controller):
        eventually(lambda: "c-plain" not in world.pods())
        (event,) = eventually(lambda: events(world.store, "LeaseExpired"))
    assert "a webhook says no" in event.message
    assert [each.count for each in events(world.store, "FailedOver")] == [1, 1]


def test_a_copied_lapse_touches_no_pod_and_a_deleted_nic_node_keeps_the_taint(world):
    dead = world.node("a")
    world.pod("db-0")
    with leading(world.as_controller):
        eventually(lambda: not world.pods())
    lapsed = fresh(world.store, dead)
    uid = world.api.create(kube.pod_document("db-0", node="c", ownerReferences=[OWNER]))
    pods = [lapsed.status.lapse.pods[0].replace(uid=uid["metadata"]["uid"])]
    status = lapsed.status.replace(lapse=lapsed.status.lapse.replace(pods=tuple(pods)))
    copy = edit(world.store, world.node("b"), lambda each: each.replace(status=status))
    world.store.delete(lapsed)
    with by_hand(reconciler.Failover, world.as_controller) as duty:
        eventually(lambda: reconcile(duty, copy) is None)
        reconcile(duty, dead)
    assert (world.pods(), TAINT in world.taints("a")) == ({"db-0"}, True)


def test_failover_without_a_lease_is_refused(kube_store):
    pool = objects.pool(failover=True)
    assert "set leaseSeconds too" in str(pool.problems()[0])
    with pytest.raises(Refused, match="set leaseSeconds too"):
        kube_store.create(pool)
