"""`podnic move` under the real kube-scheduler. test_cluster.py has it with kubelets and daemons."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from podnic.model.base import now
from podnic.model.errors import PodnicError
from podnic.model.kube.lease import Lease
from podnic.model.lifecycle import holds
from podnic.model.objects.claim import Move, NICClaim
from podnic.runtime.deadline import Deadline
from podnic.scheduler.extender import heartbeat
from podnic.scheduler.move import command, expiry, liveness
from podnic.scheduler.move.journey import Journey, MoveFailed
from tests.support.objects import pool, vxnet
from tests.support.scheduling.bench import (
    HOST,
    Bench,
    as_node,
    as_pod,
    daemon,
    pod_document,
    selecting,
)
from tests.support.scheduling.stage import PATIENCE, soon

CLAIM = "db-0.podnic.eth0"


class Database:
    """A StatefulSet whose pods the test creates, as its controller would."""

    def __init__(self, stage, **options):
        self.stage, self.options = stage, {"labels": {"app": "db"}, "cpu": "1", **options}
        stage.network(vxnet(), pool(default=True))
        stage.node("a")
        stage.node("b")
        template = {
            key: pod_document("db", labels={"app": "db"})[key] for key in ("metadata", "spec")
        }
        spec = {"selector": {"matchLabels": {"app": "db"}}, "template": template}
        kind = {"apiVersion": "apps/v1", "kind": "StatefulSet"}
        self.uid = stage.api.create({**kind, "metadata": {"name": "db"}, "spec": spec})["metadata"][
            "uid"
        ]

    def create(self, name="db-0", node="", wishes=None, **options):
        owner = ("StatefulSet", "db", self.uid)
        self.stage.pod(name, node, wishes, owner=owner, **self.options | options)

    def start(self, name="db-0", wishes=None, **options):
        """On node a, by the scheduler's hand."""
        self.create(name, wishes=wishes, affinity=PREFERS_A, **options)
        assert self.stage.placed(name) == "a"
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.stage.api.patch("Pod", f"{name}/status", {"status": ready})
        return self.stage.add(name)

    def steering(self):
        return self.stage.store.get(NICClaim, CLAIM, "default").status.move


PREFERS_A = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "preference": selecting(HOST, "a")["nodeSelectorTerms"][0]}
        ]
    }
}


def move(stage, name, node, dry_run=True):
    said = []
    order = command.Order(stage.get(name), node, dry_run, 1, "")
    command.move(stage.store, order, said.append)
    return "\n".join(said)


def test_the_successor_is_steered_against_its_own_preference(stage):
    database = Database(stage)
    address = database.start().ips[0]

    moving = stage.podnic("move", "db-0", "--to", "b")

    assert soon(stage.terminating) == ["db-0"]
    assert database.steering().node == "b"
    stage.finish("db-0")
    database.create(affinity=PREFERS_A)
    assert stage.placed("db-0") == "b"
    stage.add("db-0")
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    stage.api.patch("Pod", "db-0/status", {"status": ready})
    output, errors = moving.communicate(timeout=PATIENCE)
    assert moving.returncode == 0, errors
    assert f"moved {address} to node b; the gap was" in output.splitlines()[-1]
    soon(lambda: database.steering() is None)


def test_a_refusal_says_why_and_changes_nothing(stage):
    database = Database(stage)
    database.start(volumes=[stage.local_volume("data", selecting(HOST, "a", "b", "far", "full"))])
    database.start("db-1", {"retain": "never"})
    stage.run("bare", "a", {"claim": "bare"})
    stage.run("agent", "a", {"retain": "always"}, owner=("DaemonSet", "agent"))
    stage.run("old-0", "a", owner=("StatefulSet", "old"))
    stage.node("far", reach={"other": None})
    stage.node("full", cpu="500m")
    stage.node("diskless")
    stage.node("cordoned", unschedulable=True)
    stage.budget(0, app="db")
    before = [claim.status for claim in stage.store.list(NICClaim)]
    refusals = {
        ("bare", "b"): "nothing would re-create it",
        ("agent", "b"): "on node a and nowhere else",
        ("old-0", "b"): "StatefulSet old is gone",
        ("db-1", "b"): "is not retained",
        ("db-0", "fulll"): "did you mean full",
        ("db-0", "far"): "cannot reach VxNet lan",
        ("db-0", "full"): "needs more cpu",
        ("db-0", "diskless"): "volume of claim data cannot be used",
        ("db-0", "cordoned"): "cordoned",
        ("db-0", "b"): "disruption budget",
    }

    def refusal(case):
        with pytest.raises(PodnicError, match=refusals[case]):
            move(stage, *case, dry_run=False)

    with ThreadPoolExecutor(len(refusals)) as side_by_side:
        list(side_by_side.map(refusal, refusals))
    stage.budget(1, app="db")
    assert "would move pod default/db-0" in move(stage, "db-0", "b")
    assert "already on node a" in move(stage, "db-0", "a")
    assert ([claim.status for claim in stage.store.list(NICClaim)], stage.terminating()) == (
        before,
        [],
    )


@pytest.mark.full
def test_the_steering_expires_a_minute_after_the_successor_is_created(stage):
    database = Database(stage)
    database.start()
    moving = stage.podnic("move", "db-0", "--to", "b")
    soon(stage.terminating)
    stage.api.patch("Node", "b", {"spec": {"unschedulable": True}})
    stage.finish("db-0")

    database.create()

    stage.pending("db-0", f"are not b, where claim {CLAIM} is sent")
    assert stage.placed("db-0") == "a"
    assert stage.get("db-0").age(now()) >= 60
    errors = moving.communicate(timeout=PATIENCE)[1]
    assert (moving.returncode, "expired" in errors) == (1, True), errors
    soon(lambda: database.steering() is None)


def test_a_successor_that_lands_elsewhere_fails_the_command(stage):
    database = Database(stage)
    database.start()
    moving = stage.podnic("move", "db-0", "--to", "b")
    soon(stage.terminating)
    stage.finish("db-0")

    database.create(node="a")

    errors = moving.communicate(timeout=PATIENCE)[1]
    assert (moving.returncode, "was placed on node a, not b" in errors) == (1, True), errors
    assert "was placed on node a" in stage.told(CLAIM, "MoveExpired")
    assert database.steering() is None


def test_a_move_ends_when_the_eviction_or_the_successor_is_overdue():
    bench = Bench(vxnet(), pool(default=True), as_node("b"), daemon("b", lan=None))
    old = as_pod("db-0", "b", owner=("StatefulSet", "db"))
    move = Move(node="b", podUID=old.uid, requested_at=now())
    claim = bench.run(old, 1).with_status(move=move)

    def failure(seconds):
        return expiry.failure(claim, move, bench.judge, now() + timedelta(seconds=seconds))

    assert (failure(30), failure(70)) == ("", "pod db-0 was not evicted")
    bench.put(old.with_metadata(deletion_timestamp=now()))
    assert failure(3600) == ""
    bench.remove(old)
    bench.put(claim := holds.release(claim, now()))
    assert (failure(200), failure(400)) == ("", "no pod came to take the claim")
    bench.put(old.with_spec(node_name="").with_metadata(uid="successor"))
    assert failure(30) == ""
    assert "could not be placed there within 60 s" in failure(61)


def test_a_move_that_outlasts_the_command_names_the_claim_to_look_at():
    bench = Bench(vxnet(), pool(default=True), as_node("a"), daemon("a", lan=None))
    old = as_pod("db-0", "a", owner=("StatefulSet", "db"), namespace="shop")
    move = Move(node="b", podUID=old.uid, requested_at=now())
    journey = Journey(bench.judge, [bench.run(old, 1)], move, print)
    journey.tell("pod db-0 is evicted")

    with pytest.raises(MoveFailed, match=f"is evicted; .* `podnic explain {CLAIM} -n shop`"):
        journey.follow(Deadline(0))


def test_without_an_extender_that_is_live_and_asked_nothing_is_moved(stage):
    """The two waits run side by side, the second on a Lease that nobody renews."""
    database = Database(stage)
    database.start()
    unasked = stage.get("db-0").with_metadata(creation_timestamp=now() + timedelta(hours=1))
    stale = soon(lambda: stage.store.get(Lease, heartbeat.LEASE_NAME, "kube-system"))
    stage.store.create(stale.with_metadata(namespace="default"))

    moving = stage.podnic("move", "db-0", "--to", "b", "--lease-namespace", "default")

    with pytest.raises(PodnicError, match="the scheduler did not ask it about pod default/db-0"):
        liveness.await_renewal(stage.store, "kube-system", unasked)
    errors = moving.communicate(timeout=PATIENCE)[1]
    assert (moving.returncode, "extender is not live" in errors) == (1, True), errors
    assert (database.steering(), stage.terminating()) == (None, [])
