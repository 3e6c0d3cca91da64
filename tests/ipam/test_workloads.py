"""Address lists of StatefulSets that do not count from 0, and of CronJobs."""

from contextlib import closing
from ipaddress import ip_address

import pytest

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import requests_of, with_claims_of_past_runs
from podnic.ipam.selection.plans import plan
from podnic.ipam.selection.requester import Requester, bare_namespace, workload_reader
from podnic.model.errors import InvalidRequest
from podnic.model.kube.workloads import CronJob, Job, StatefulSet
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Refused
from tests.support.controller import on_demand
from tests.support.objects import pod, pool, vxnet
from tests.support.scheduling.bench import Bench, as_node, as_pod, daemon

CATALOG = Catalog([pool(default=True)], [vxnet()])


def listing(count):
    return ",".join(f"192.0.2.{10 + number}" for number in range(count))


def stateful_set(start, replicas):
    spec = {"replicas": replicas, "ordinals": {"start": start}}
    return StatefulSet(metadata={"name": "db", "namespace": "default"}, spec=spec)


def job(name, cron_job=None):
    owners = [{"kind": "CronJob", "name": cron_job, "controller": True}] if cron_job else []
    return Job(metadata={"name": name, "namespace": "default", "ownerReferences": owners})


def requests(name, owner, count, stored):
    annotations = {"podnic.io/ip": listing(count), "podnic.io/retain": "workload"}
    subject = pod(name, owner=owner, generateName=f"{owner[1]}-", annotations=annotations)
    applicant = Requester(subject, bare_namespace("default"), read_workload=lambda *_: stored)
    return requests_of(applicant, applicant.requested(), CATALOG)


def member(ordinal, count, start, replicas):
    return requests(f"db-{ordinal}", ("StatefulSet", "db"), count, stateful_set(start, replicas))[0]


def with_address(claim, host):
    return holds.bind(claim.with_metadata(uid="uid"), "lan", {f"192.0.2.{host}/24": "blue"}, "")


def claim_of_run(name):
    """As 0.1.0 made it."""
    spec = {"ips": ["192.0.2.10"], "retain": "workload", "workload": {"kind": "Job", "name": name}}
    return with_address(on_demand(f"{name}.192-0-2-10", **spec), 10)


@pytest.mark.parametrize(
    ("start", "count", "hosts"),
    [
        (0, 3, [10, 11, 12]),
        (1, 3, [10, 11, 12]),
        (100, 3, [10, 11, 12]),
        (2, 4, [10, 11, 12]),
        (1, 4, [11, 12, 13]),
        (2, 9, [12, 13, 14]),
    ],
)
def test_a_list_counts_from_0_if_it_can_and_else_from_the_start(start, count, hosts):
    firsts = [member(start + number, count, start, 3).requested.ips[0] for number in range(3)]
    assert [str(each) for each in firsts] == [f"192.0.2.{host}" for host in hosts]


def test_a_list_with_fewer_addresses_than_replicas_is_refused():
    with pytest.raises(InvalidRequest, match="ordinal 7; list at least 3"):
        member(7, 2, start=5, replicas=3)


@pytest.mark.parametrize("replicas", [2, 3])
@pytest.mark.parametrize("host", [10, 11])
def test_a_claim_keeps_its_listed_address_however_the_list_counts(replicas, host):
    request = member(1, 3, start=1, replicas=replicas)
    planned = plan(request, with_address(request.template, host), CATALOG)
    assert str(planned.options[0].families[0][0].address) == f"192.0.2.{host}"
    with pytest.raises(InvalidRequest, match="to renumber"):
        plan(request, with_address(request.template, 99), CATALOG)


@pytest.mark.parametrize(
    ("name", "stored", "kind", "owner"),
    [
        ("backup-29000000", job("backup-29000000", "backup"), "CronJob", "backup"),
        ("by-hand", job("by-hand", "backup"), "CronJob", "backup"),
        ("backup-29000000", None, "CronJob", "backup"),
        ("backup-29000000", job("backup-29000000"), "Job", "backup-29000000"),
        ("backup-20260101", None, "Job", "backup-20260101"),
    ],
)
def test_the_runs_of_a_cron_job_share_their_claims(name, stored, kind, owner):
    (request,) = requests(f"{name}-x7", ("Job", name), 1, stored)
    assert request.template.name == f"{owner}.192-0-2-10"
    assert request.template.spec.workload.to_wire() == {"kind": kind, "name": owner}


@pytest.mark.parametrize(("past", "is_ours"), [("backup-28000000", True), ("backup-db-28", False)])
def test_a_cron_job_inherits_only_from_its_own_runs(past, is_ours):
    asked = requests("x", ("Job", "run"), 2, job("run", "backup"))
    names = [each.template.name for each in with_claims_of_past_runs(asked, [claim_of_run(past)])]
    assert names == [f"{past if is_ours else 'backup'}.192-0-2-10", "backup.192-0-2-11"]


def test_a_role_that_may_not_read_workloads_finds_none(rbac):
    kubeconfig = rbac.token_kubeconfig(rbac.token("podnic-daemon", "kube-system"))
    with closing(KubernetesStore.connect(kubeconfig)) as store:
        with pytest.raises(Refused):
            store.get(CronJob, "backup", "default")
        assert workload_reader(store)(CronJob, "backup", "default") is None


@pytest.fixture
def bench():
    return Bench(vxnet(), pool(default=True), as_node("a"), daemon("a", lan=None))


def test_the_extender_counts_from_the_start_too(bench):
    last = as_pod("db-2", owner=("StatefulSet", "db"), wishes={"ip": listing(2)})
    assert bench.passes(last) == []
    bench.put(stateful_set(start=1, replicas=2))
    assert bench.passes(last) == ["a"]


def test_the_extender_finds_the_claim_of_a_past_run(bench):
    past = claim_of_run("backup-28000000")
    bench.put(past, Allocation.of("lan", ip_address("192.0.2.10"), "blue", past.reference))
    bench.put(job("run", "backup"), job("stranger"))
    wishes = {"ip": listing(1), "retain": "workload"}
    assert bench.passes(as_pod("run-x7", owner=("Job", "run"), wishes=wishes)) == ["a"]
    assert bench.passes(as_pod("other-x7", owner=("Job", "stranger"), wishes=wishes)) == []
