"""When retention ends, and all the ways in which it must not."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from podnic.controller.reconcilers import stopwatch
from podnic.controller.reconcilers.retention import Retention
from podnic.ipam.claiming.user_claims import bind_ahead
from podnic.model import annotations
from podnic.model.base import now
from podnic.model.errors import TryAgain
from podnic.model.lifecycle import expiry
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Conflict
from tests.support import objects
from tests.support.controller import (
    allocated,
    bound,
    by_hand,
    edit,
    fresh,
    hold,
    idle,
    leading,
    network,
    reconcile,
    release,
)
from tests.support.kube import pod_document
from tests.support.waiting import eventually

HOUR = 3600
DB = {"kind": "StatefulSet", "name": "db"}


@pytest.fixture
def clock(monkeypatch):
    """The monotonic clock that retention counts on."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(stopwatch, "time", clock)
    return clock


@pytest.fixture
def host(sqlite_store):
    network(sqlite_store)
    return sqlite_store


@pytest.fixture
def cluster(kube_store):
    network(kube_store)
    return kube_store


def survives(retention, claim, clock, seconds):
    reconcile(retention, claim)
    clock.now += seconds
    reconcile(retention, claim)
    return fresh(retention.store, claim) is not None


def stateful_set(name):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_document(name, node="")["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def orphaned_pod(name):
    return pod_document(name, node="", labels={"statefulset.kubernetes.io/pod-name": name})


def test_an_idle_time_ends_by_itself_but_not_for_a_held_claim(store):
    network(store)
    held = hold(store, bound(store, "held", retain="1s"))
    left = hold(store, bound(store, "left", retain="1s"))
    with leading(store):
        release(store, left)
        eventually(lambda: allocated(store) == [str(held.ips[0])])
    assert (fresh(store, left), fresh(store, held)) == (None, held)


def test_an_idle_time_starts_again_with_each_release(host, clock):
    claim = idle(host, retain="30m")
    with by_hand(Retention, host) as retention:
        assert survives(retention, claim, clock, 1799)
        release(host, hold(host, claim))
        assert survives(retention, claim, clock, 1799)
        hold(host, claim)
        assert survives(retention, claim, clock, 10 * HOUR)
        release(host, claim)
        assert not survives(retention, claim, clock, 1800)
    assert allocated(host) == []


@pytest.mark.parametrize("step", [timedelta(days=400), timedelta(days=-400)], ids=str)
def test_a_stepped_wall_clock_has_no_effect(host, clock, step):
    claim = edit(host, idle(host, retain="1h"), lambda c: c.with_status(idle_since=now() - step))
    with by_hand(Retention, host) as retention:
        assert survives(retention, claim, clock, HOUR - 1)
        assert not survives(retention, claim, clock, 1)


def test_leaders_that_each_last_a_day_still_end_a_week(host, clock):
    claim = idle(host, retain="7d")
    outcomes = []
    for _ in range(7):
        with by_hand(Retention, host) as retention:
            outcomes.append(survives(retention, claim, clock, 24 * HOUR))
    assert outcomes == [True] * 6 + [False]


def test_a_claim_that_was_taken_a_moment_ago_is_not_deleted(host, clock):
    claim = idle(host, retain="1m")
    with by_hand(Retention, host) as retention:
        reconcile(retention, claim)
        retention.view.claims.close()
        hold(host, claim)
        clock.now += 60
        with pytest.raises(Conflict):
            retention.reconcile(claim.key)
    assert not fresh(host, claim).deleting


@pytest.mark.parametrize("retain", ["always", "workload", "soon", None])
def test_these_are_kept_for_ever_without_a_cluster(host, clock, retain):
    claim = edit(host, idle(host, workload=DB), lambda claim: claim.with_spec(retain=retain))
    with by_hand(Retention, host) as retention:
        assert survives(retention, claim, clock, 10_000 * HOUR)


@pytest.mark.parametrize("retain", ["never", "1m"])
def test_a_users_claim_waits_for_its_first_pod(host, clock, retain):
    claim = bind_ahead(host, host.create(objects.claim(pools=["blue"], retain=retain)))
    with by_hand(Retention, host) as retention:
        assert survives(retention, claim, clock, 10_000 * HOUR)


def test_nothing_expires_while_its_pool_is_paused(host, clock):
    claim = idle(host, retain="1m")
    edit(host, objects.pool(), lambda pool: pool.with_spec(paused=True))
    with by_hand(Retention, host) as retention:
        assert survives(retention, claim, clock, HOUR)
        edit(host, objects.pool(), lambda pool: pool.with_spec(paused=False))
        assert not survives(retention, claim, clock, 0)


def test_without_a_cluster_what_a_crashed_add_left_goes_after_a_grace(host, clock):
    claim = bound(host, retain="never", workload={"kind": "Pod", "name": "web"})
    with by_hand(Retention, host) as retention:
        assert survives(retention, claim, clock, expiry.ADD_GRACE_SECONDS - 1)
        assert not survives(retention, claim, clock, 1)
    assert allocated(host) == []


def test_in_a_cluster_what_a_crashed_add_left_goes_with_its_pod(cluster, apiserver, clock):
    uid = apiserver.api.create(pod_document("web", node=""))["metadata"]["uid"]
    pod = {"workload": {"kind": "Pod", "name": "web"}, "retain": "never"}
    current = bound(cluster, "current", annotations={annotations.POD_UID: uid}, **pod)
    earlier = bound(cluster, "earlier", annotations={annotations.POD_UID: "other"}, **pod)
    with by_hand(Retention, cluster) as retention:
        assert survives(retention, current, clock, HOUR)
        assert not survives(retention, earlier, clock, 0)
    with leading(cluster):
        apiserver.api.delete("Pod", "web", "default")
        eventually(lambda: allocated(cluster) == [])


def test_a_claim_made_early_goes_after_a_grace_though_its_pod_lives(cluster, apiserver, clock):
    uid = apiserver.api.create(pod_document("web", node=""))["metadata"]["uid"]
    marks = {annotations.POD_UID: uid, annotations.MADE_EARLY: "true"}
    workload = {"kind": "Pod", "name": "web"}
    claim = bound(cluster, annotations=marks, workload=workload, retain="never")
    with by_hand(Retention, cluster) as retention:
        assert survives(retention, claim, clock, expiry.ADD_GRACE_SECONDS - 1)
        assert not survives(retention, claim, clock, 1)
    assert allocated(cluster) == []


def test_a_workload_is_followed_by_name_through_a_reinstall(cluster, apiserver):
    api = apiserver.api
    api.create(stateful_set("db"))
    claim = idle(cluster, retain="workload", workload=DB)

    def is_orphaned():
        return fresh(cluster, claim).status.orphaned_since is not None

    with leading(cluster):
        api.delete("StatefulSet", "db", "default")
        eventually(is_orphaned)
        api.create(orphaned_pod("db-1"))
        eventually(lambda: not is_orphaned())
        api.delete("Pod", "db-1", "default")
        eventually(is_orphaned)
        api.create(stateful_set("db"))
        eventually(lambda: not is_orphaned())


def test_a_workloads_claim_ends_a_day_after_it_and_its_pods(cluster, apiserver, clock):
    apiserver.api.create(stateful_set("scaled-down"))
    apiserver.api.create(orphaned_pod("orphaned-1"))
    kept = [
        idle(cluster, name, retain="workload", workload={"kind": kind, "name": name})
        for kind, name in [
            ("StatefulSet", "scaled-down"),
            ("StatefulSet", "orphaned"),
            ("Postgres", "unknown-kind"),
        ]
    ]
    gone = idle(cluster, retain="workload", workload=DB)
    with by_hand(Retention, cluster) as retention:
        assert all(survives(retention, claim, clock, 100 * HOUR) for claim in kept)
        assert survives(retention, gone, clock, 24 * HOUR - 1)
        assert not survives(retention, gone, clock, 1)


def test_a_pod_that_the_view_has_not_seen_yet_keeps_its_workloads_claim(cluster, apiserver, clock):
    claim = idle(cluster, retain="workload", workload=DB)
    with by_hand(Retention, cluster) as retention:
        retention.view.pods.close()
        apiserver.api.create(orphaned_pod("db-1"))
        with pytest.raises(TryAgain):
            survives(retention, claim, clock, 24 * HOUR)
    assert fresh(cluster, claim)


def test_a_kind_that_may_not_be_read_is_not_taken_for_gone(cluster, apiserver, clock):
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "no-apps"}}
    rule = {"apiGroups": ["", "podnic.io"], "resources": ["*"], "verbs": ["*"]}
    role = {"kind": "ClusterRole", "name": "no-apps"}
    apiserver.api.apply({**rbac, "kind": "ClusterRole", "rules": [rule]})
    subjects = [{"kind": "User", "name": "no-apps"}]
    apiserver.api.apply(
        {**rbac, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects}
    )
    claim = idle(cluster, retain="workload", workload=DB)
    confined = KubernetesStore.connect(apiserver.user_kubeconfig("no-apps"))
    with by_hand(Retention, confined) as retention:
        assert survives(retention, claim, clock, 100 * HOUR)
    confined.close()
    assert fresh(cluster, claim).status.orphaned_since is None
