"""The rules that the comparison with the real scheduler does not reach."""

import pytest

from podnic.model.kube.placement import CSINode, PersistentVolume, VolumeClaim
from podnic.scheduler.fit import room
from podnic.scheduler.fit.cluster import Cluster
from podnic.scheduler.fit.constraints import blocks_now
from podnic.scheduler.fit.survey import Survey
from tests.support.scheduling.bench import (
    HOST,
    REQUIRED,
    ZONE,
    as_node,
    as_pod,
    container,
    selecting,
    term,
)

NODES = {"a": as_node("a", "z1"), "b": as_node("b", "z2")}


def homes(pod, residents=(), **more):
    survey = Survey(pod, Cluster(NODES, residents, **more))
    return [
        name
        for name, node in NODES.items()
        if not (survey.refusal(node) or any(map(blocks_now, survey.constraints(node))))
    ]


def mounting(name, claim, node=""):
    return as_pod(
        name, node, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]
    )


def storage(*names, mode="ReadWriteOnce", labels=None, **spec):
    claims = [
        VolumeClaim.model_validate(
            {
                "metadata": {"name": name, "namespace": "default"},
                "spec": {"volumeName": name, "accessModes": [mode]},
                "status": {"phase": "Bound"},
            }
        )
        for name in names
    ]
    volumes = {
        name: PersistentVolume.model_validate(
            {
                "metadata": {"name": name, "labels": labels or {}},
                "spec": {"accessModes": [mode], **spec},
            }
        )
        for name in names
    }
    return {"volume_claims": {claim.key: claim for claim in claims}, "volumes": volumes}


SIDECAR = container("1", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container("250m"), container("1.5")]}, 1750),
        ({"cpu": "1", "initContainers": [container("3"), container("2")]}, 3000),
        ({"cpu": "1", "initContainers": [SIDECAR, container("3")]}, 4000),
        ({"cpu": "1", "initContainers": [container("3"), SIDECAR]}, 3000),
        ({"cpu": "3", "initContainers": [SIDECAR]}, 4000),
        ({"cpu": "1", "overhead": {"cpu": "100m"}}, 1100),
        ({"cpu": "1", "resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "1e-1"}}, 2100),
    ],
)
def test_requests(spec, millicores):
    assert room.requests(as_pod("p", **spec))["cpu"] == millicores


def test_a_resource_that_the_node_lacks_blocks():
    gpu = {"name": "main", "resources": {"requests": {"example.com/gpu": "1"}}}

    assert homes(as_pod("p", containers=[gpu])) == []


def test_a_volume_stays_where_its_affinity_or_zone_label_says():
    pod = mounting("p", "data")

    assert homes(pod, **storage("data", nodeAffinity={"required": selecting(HOST, "b")})) == ["b"]
    assert homes(pod, **storage("data", labels={ZONE: "z1__z3"})) == ["a"]


def test_a_volume_in_use_is_shared_only_as_its_mode_allows():
    pod, users, csi = mounting("p", "data"), [mounting("user", "data", "a")], {"driver": "disk"}

    assert homes(pod, users, **storage("data", mode="ReadWriteMany", csi=csi)) == ["a", "b"]
    assert homes(pod, users, **storage("data", csi=csi)) == ["a"]
    assert homes(pod, users, **storage("data", mode="ReadWriteOncePod", csi=csi)) == []


def test_a_node_attaches_no_more_volumes_than_its_driver_can():
    spec = {"drivers": [{"name": "disk", "allocatable": {"count": 1}}]}
    limits = {n: CSINode.model_validate({"metadata": {"name": n}, "spec": spec}) for n in NODES}
    disks = storage("one", "two", csi={"driver": "disk"})

    assert homes(mounting("p", "one"), [mounting("q", "two", "a")], csi_nodes=limits, **disks) == [
        "b"
    ]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({}, ["a", "b"]),
        ({"namespaces": ["shop"]}, ["b"]),
        ({"namespaceSelector": {}}, ["b"]),
        ({"namespaceSelector": {"matchLabels": {"tier": "gold"}}}, ["b"]),
        ({"namespaceSelector": {"matchLabels": {"tier": "tin"}}}, ["a", "b"]),
    ],
)
def test_anti_affinity_looks_in_the_namespaces_that_it_names(scope, expected):
    rival = as_pod("rival", "a", labels={"app": "x"}, namespace="shop")
    pod = as_pod("p", affinity={"podAntiAffinity": {REQUIRED: [term(ZONE, app="x") | scope]}})

    assert homes(pod, [rival], namespace_labels={"shop": {"tier": "gold"}}) == expected


@pytest.mark.parametrize(
    ("spec", "unknowns"),
    [
        ({"volumes": [{"name": "v", "configMap": {}}, {"name": "w", "projected": {}}]}, []),
        ({"volumes": [{"name": "v", "iscsi": {}}]}, ["the iscsi volume v"]),
        ({"volumes": [{"name": "v", "ephemeral": {}}]}, ["the unbound volume claim p-v"]),
        ({"resourceClaims": [{"name": "gpu"}]}, ["resource claims"]),
        ({"schedulerName": "volcano"}, ["the scheduler volcano"]),
    ],
)
def test_what_is_not_evaluated_is_named(spec, unknowns):
    assert Survey(as_pod("p", **spec), Cluster(NODES, [])).unknowns() == unknowns
