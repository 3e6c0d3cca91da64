"""The leader's passes go on past an object that the cluster will not let them write."""

from contextlib import suppress
from ipaddress import ip_address
from types import SimpleNamespace

import pytest

from podnic.model.base import now
from podnic.model.kube.pod import PodStatus
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, Move
from podnic.scheduler.extender.wire import SIGNATURE
from podnic.scheduler.leader.daemonset_nics import EarlyNICs
from podnic.scheduler.leader.registry import label_nodes
from podnic.scheduler.leader.retries import Retries
from podnic.scheduler.move.expiry import expire_moves
from podnic.scheduler.network.view import MADE_FOR
from podnic.scheduler.preemption import heirs
from podnic.store.protocol import Refused, Unavailable
from tests.support.objects import claim, pool, vxnet
from tests.support.scheduling.bench import Bench, as_node, as_pod, daemon, on_node

NAMES = ("a", "b")


class DenyingStore:
    """Has nothing to read, and fails every write, as an admission webhook or a quota may."""

    def __init__(self, error):
        self.error, self.asked = error, []

    def get(self, *_):
        return None

    def patch(self, item, *_, **__):
        self.asked.append(item.name)
        raise self.error(f"no write to {item.name}")

    update = update_status = delete = patch


@pytest.fixture
def bench():
    daemons = [daemon(name, lan=None) for name in NAMES]
    return Bench(vxnet(), pool(default=True), *map(as_node, NAMES), *daemons)


def wake_pods(bench, store):
    said = {"type": "PodScheduled", "reason": "Unschedulable", "message": f"no{SIGNATURE}"}
    bench.put(*(as_pod(name).replace(status=PodStatus(conditions=[said])) for name in NAMES))
    Retries(store, bench.judge).run()


def label(bench, store):
    label_nodes(store, bench.view)


def send_nics_ahead(bench, store):
    for host, name in enumerate(NAMES, start=1):
        options = {"owner": ("DaemonSet", "agent"), "affinity": on_node(name)}
        old = as_pod(f"old-{name}", name, {"claim": name}, **options)
        bench.put(holds.release(bench.run(old, host), now()))
        bench.put(as_pod(f"new-{name}", wishes={"claim": name}, **options))
    EarlyNICs(store, bench.judge).run()


def end_moves(bench, store):
    for host, name in enumerate(NAMES, start=1):
        held = bench.run(as_pod(name, name, {"claim": name}), host)
        bench.put(held.with_status(move=Move(node=name, podUID="old", requested_at=now())))
    expire_moves(SimpleNamespace(store=store), bench.judge)


def take_back_promises(bench, store):
    marks = {"labels": {ON_DEMAND_LABEL: "true"}, "annotations": {MADE_FOR: "gone/uid"}}
    promised = Allocation.of("lan", ip_address("192.0.2.1"), "blue", claim().reference)
    bench.put(claim("a").with_metadata(**marks))
    bench.put(promised.with_spec(next=claim("gone").reference).with_metadata(name="b"))
    heirs.sweep(store, bench.view)


@pytest.mark.parametrize("error", [Refused, Unavailable])
@pytest.mark.parametrize(
    "one_pass", [wake_pods, label, send_nics_ahead, end_moves, take_back_promises]
)
def test_a_write_that_fails_is_reported_and_delays_no_other(bench, one_pass, error):
    store = DenyingStore(error)

    with pytest.raises(error):
        one_pass(bench, store)

    assert store.asked == list(NAMES)


@pytest.mark.parametrize(("error", "attempts"), [(Refused, 1), (Unavailable, 2)])
def test_a_wake_is_repeated_at_once_only_if_it_may_have_been_lost(bench, error, attempts):
    bench.remove(*bench.view.nic_nodes.items())
    [reason] = set(bench.filter(as_pod("web"))[1].values())
    said = {"type": "PodScheduled", "reason": "Unschedulable", "message": f"2 {reason}{SIGNATURE}"}
    bench.put(as_pod("web").replace(status=PodStatus(conditions=[said])))
    retries = Retries(store := DenyingStore(error), bench.judge)

    for _ in range(2):
        with suppress(error):
            retries.run()

    assert store.asked == ["web"] * attempts
