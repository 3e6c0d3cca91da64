"""`podnic controller` as a process, on either store. On Kubernetes it has only its own role."""

import signal
from contextlib import ExitStack
from itertools import count

import httpx
import pytest

from podnic.controller.election import LEASE_NAME
from podnic.lab.cluster.relay import free_port
from podnic.model.kube.lease import Lease
from tests.support import kube, objects
from tests.support.controller import (
    ControllerProcess,
    bound,
    fresh,
    hold,
    network,
    nic_node,
    ready,
    scrape,
)
from tests.support.scheduling.bench import pod_document
from tests.support.waiting import eventually

PATIENCE = 120


@pytest.fixture
def start(request, tmp_path):
    """`start(store, *flags)` runs one more replica."""
    numbers = count()

    def start(store, *flags):
        environment = {"PODNIC_STORE": "kubernetes" if store.has_cluster else store.url}
        if store.has_cluster:
            rbac = request.getfixturevalue("rbac")
            environment["KUBECONFIG"] = str(kube.controller_kubeconfig(rbac))
        log = tmp_path / f"controller-{next(numbers)}.log"
        return replicas.enter_context(ControllerProcess(log, *flags, **environment))

    with ExitStack() as replicas:
        yield start


def soon(condition):
    return eventually(condition, PATIENCE, interval=0.1)


def test_one_of_two_replicas_works_and_hands_over_when_it_is_stopped(store, start):
    pool = network(store)
    hold(store, bound(store))
    # With a lease this long, only a handover can explain the second leader.
    first = start(store, "--leader-lease-seconds=3600")
    soon(first.leads)
    second = start(store, "--leader-lease-seconds=3600")
    soon(lambda: second.status_of("/readyz") == 200)
    soon(lambda: fresh(store, pool).status.used == 1)
    soon(lambda: scrape(first.address).get(("podnic_pool_used", "blue")) == 1)
    assert not second.leads()
    assert ("podnic_pool_used", "blue") not in scrape(second.address)

    assert first.stop() == 0

    late = store.create(objects.claim("late", pools=["blue"]))
    soon(lambda: ready(store, late) == ("True", "Ready"))
    assert second.leads()
    assert second.stop() == 0
    assert store.get(Lease, LEASE_NAME, "kube-system").spec.holder_identity == ""


def test_a_leader_that_was_frozen_past_its_lease_stands_by_and_can_lead_again(kube_store, start):
    store = kube_store
    network(store)
    nic_node(store, "b")
    extender = f"127.0.0.1:{free_port()}"
    first = start(store, "--leader-lease-seconds=6", f"--extender-address={extender}")
    soon(lambda: "leading" in first.messages)
    first.process.send_signal(signal.SIGSTOP)
    second = start(store, "--leader-lease-seconds=3600")
    soon(second.leads)

    first.process.send_signal(signal.SIGCONT)

    assert not first.leads()
    soon(lambda: any(message.startswith("no longer leading") for message in first.messages))
    question = {"Pod": pod_document("web", wishes={"pool": "blue"}), "NodeNames": ["a"]}
    answer = httpx.post(f"http://{extender}/filter", json=question, trust_env=False, timeout=60)
    assert "no podnic daemon" in answer.json()["FailedNodes"]["a"], "a standby's extender answers"
    assert second.stop() == 0
    late = store.create(objects.claim("late", pools=["blue"]))
    soon(lambda: ready(store, late) == ("True", "Ready"))


@pytest.mark.parametrize("flag", ["--preemption", "--extender-address=127.0.0.1:0"])
def test_a_flag_that_needs_kubernetes_is_refused_on_sqlite(sqlite_store, start, flag):
    refused = start(sqlite_store, flag)

    assert refused.process.wait(PATIENCE) != 0
    assert flag.partition("=")[0] in refused.output
    assert "--store kubernetes" in refused.output
