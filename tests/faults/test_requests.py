"""What workloads ask for, through real daemons on a real API server. The test plays kubelet."""

import re
from ipaddress import ip_address

import pytest

from podnic.lab.node import pod_args
from podnic.model.objects.claim import Workload
from tests.support import kube
from tests.support.waiting import eventually

CONTAINERS = [{"name": "main", "image": "none"}]
APPS, BATCH = "/apis/apps/v1/namespaces/default", "/apis/batch/v1/namespaces/default"


@pytest.fixture
def rig(kube_rig):
    kube_rig.network()
    kube_rig.start("a")
    return kube_rig


def create(rig, path, name, spec, **metadata):
    document = {"metadata": {"name": name, **metadata}, "spec": spec}
    return rig.apiserver.api.http.post(path, json=document).raise_for_status().json()


def owned_by(kind, name):
    version = "batch/v1" if kind.endswith("Job") else "apps/v1"
    return [{"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}]


def bind(rig, name, annotations, owner=None):
    sandbox = rig.pod(name)
    own = {"ownerReferences": owned_by(*owner), "generateName": f"{owner[1]}-"} if owner else {}
    document = kube.pod_document(name, annotations=annotations, **own)
    sandbox.uid = rig.apiserver.api.create(document)["metadata"]["uid"]
    return sandbox


def add(rig, sandbox, **options):
    return rig.nodes[0].add(sandbox, args=pod_args(sandbox), **options)


def end(rig, sandbox):
    rig.nodes[0].delete(sandbox, args=pod_args(sandbox)).checked()
    rig.force_delete(sandbox)


def create_job(rig, name, cron_job=None):
    template = {"spec": {"containers": CONTAINERS, "restartPolicy": "Never"}}
    owners = owned_by("CronJob", cron_job) if cron_job else []
    create(rig, f"{BATCH}/jobs", name, {"template": template}, ownerReferences=owners)


@pytest.mark.parametrize("first_claim", ["backup", "backup-29000000"])
def test_every_run_of_a_cron_job_gets_its_address(rig, first_claim):
    """With the second name, the first run leaves the claim that podnic 0.1.0 would."""
    fixed = {"podnic.io/ip": "192.0.2.60", "podnic.io/retain": "workload"}
    create_job(rig, "backup-29000000", "backup" if first_claim == "backup" else None)
    create_job(rig, "backup-29000001", "backup")
    create_job(rig, "by-hand", "backup")
    for number, job in enumerate(("backup-29000000", "backup-29000001", "by-hand")):
        pod = bind(rig, f"run{number}", fixed, ("Job", job))
        assert add(rig, pod).checked().addresses == ["192.0.2.60"]
        end(rig, pod)
    (claim,) = rig.claims()
    assert claim.name == f"{first_claim}.192-0-2-60"
    assert claim.spec.workload == Workload(kind="CronJob", name="backup")
    rig.start_controller()  # which may read CronJobs, and finds that this one does not exist
    eventually(lambda: rig.claim(claim.name).status.orphaned_since)


@pytest.mark.parametrize(("replicas", "hosts"), [(3, [60, 61, 62]), (2, [61, 62, 60])])
def test_ordinals_from_1_use_the_whole_list_and_scaling_renumbers_nobody(rig, replicas, hosts):
    labels = {"app": "db"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS}}
    spec = {"selector": {"matchLabels": labels}, "template": template, "ordinals": {"start": 1}}
    create(rig, f"{APPS}/statefulsets", "db", {**spec, "replicas": replicas})
    listed = {"podnic.io/ip": "192.0.2.60, 192.0.2.61, 192.0.2.62"}

    def run(ordinal):
        pod = bind(rig, f"db-{ordinal}", listed, ("StatefulSet", "db"))
        (address,) = add(rig, pod).checked().addresses
        end(rig, pod)
        pod.close()
        return int(address.rpartition(".")[2])

    assert [run(1), run(2)] == hosts[:2]
    rig.apiserver.api.http.patch(
        f"{APPS}/statefulsets/db",
        json={"spec": {"replicas": 3}},
        headers={"Content-Type": "application/merge-patch+json"},
    ).raise_for_status()
    assert [run(3), run(2), run(1)] == hosts[::-1]


def test_a_static_pod_hears_that_its_mirror_is_missing_and_starts_once_it_is_there(rig):
    pod = rig.pod("web-a")
    pod.uid = "0123456789abcdef" * 2
    refused = add(rig, pod)
    assert refused.code == 11
    assert "static pod default/web-a has no current mirror pod" in refused.message
    marks = {"kubernetes.io/config.mirror": pod.uid, "podnic.io/ip": "192.0.2.60"}
    rig.apiserver.api.create(kube.pod_document("web-a", annotations=marks))
    assert add(rig, pod).checked().addresses == ["192.0.2.60"]


def test_a_long_retained_list_costs_a_few_reads(rig):
    def reads():
        text = rig.apiserver.api.http.get("/metrics").text
        line = r'^apiserver_request_total\{.*resource="nicclaims".*verb="(?:GET|LIST)".*\} (\d+)$'
        return sum(map(int, re.findall(line, text, re.MULTILINE)))

    rig.edit_pool(subnet="192.0.0.0/16", ranges=[])
    listed = [str(ip_address("192.0.8.1") + number) for number in range(1000)]
    wishes = {"podnic.io/ip": ",".join(listed), "podnic.io/retain": "always"}
    pods = [bind(rig, f"web-{name}", wishes, ("ReplicaSet", "web")) for name in "xyz"]
    before = reads()
    assert [add(rig, pod).checked().addresses for pod in pods[:2]] == [listed[:1], listed[1:2]]
    end(rig, pods[1])
    assert add(rig, pods[2]).checked().addresses == listed[1:2]
    assert 3 <= reads() - before < 30


def test_annotations_without_effect_get_a_warning(rig):
    used = {"podnic.io/ip": "192.0.2.60", "podnic.io/ip.net1": "192.0.2.61"}
    unused = {"podnic.io/ip.net2": "192.0.2.62", "podnic.oi/retain": "1h"}
    pod = bind(rig, "web", {**used, **unused, "example.com/ip": "x"})
    add(rig, pod).checked()
    add(rig, pod, ifname="net1").checked()
    event = rig.await_event(pod, "podnic.io/ip.net2 is ignored", "only eth0, net1")
    assert (event["type"], event["reason"]) == ("Warning", "AnnotationIgnored")
    rig.await_event(pod, "podnic.oi/retain is ignored; write podnic.io/retain")
    assert len(rig.apiserver.api.items("Event", fields=f"involvedObject.uid={pod.uid}")) == 2
