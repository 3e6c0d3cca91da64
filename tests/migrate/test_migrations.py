"""Both migrations on a real API server."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from podnic.migrate.cluster import ConfigMap
from podnic.migrate.findings import Faulty
from podnic.migrate.nv_ipam.source import BLOCKS_ANNOTATION, CONFIG_MAP_NAME
from podnic.migrate.startup import BACKUP_NAME, migrate_at_start
from podnic.model.kube.core import Node
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.kinds import KINDS
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.kubernetes import paths
from podnic.store.kubernetes.store import KubernetesStore
from tests.support.kube import controller_kubeconfig, delete_all
from tests.support.migration import (
    config_map,
    hostnic_pool,
    hostnic_table,
    node,
    nv_pool,
    populate,
    running,
    store_text,
)
from tests.support.objects import pool, vxnet
from tests.support.pages import page
from tests.support.waiting import eventually

BACKUP = Path("nv-ipam-backup.json")
DB = ("StatefulSet", "db")
NV_IPAM = [
    config_map(nodeSelector={"rack": "r1", "nic": "fast"}),
    node("a", ("192.0.2.21", "192.0.2.40")),
    node("b", ("192.0.2.1", "192.0.2.20")),
    nv_pool("six", [("b", "2001:db8::15", "2001:db8::28")], subnet="2001:db8::/64", gateway=""),
    nv_pool("routed", kind="CIDRPool"),
    running("db-0", "b", "192.0.2.5", "2001:db8::16", owner=DB),
]
HOSTNIC = [
    hostnic_pool(),
    hostnic_table({"Default": ["vxnet-one"], "kube-public": ["4100-172-16-3-0-26"]}),
    running("db-0", "a", "172.16.3.70", owner=DB),
]
FILES = ["--store-file", "a=a.store"]


@pytest.fixture
def nv_ipam(foreign_crds, migrate, kube_store):
    kube_store.create(vxnet())
    populate(foreign_crds, NV_IPAM)
    Path("a.store").write_text(store_text(("blue", "c9", "net1", "192.0.2.30", "", "")))


def state(store):
    """All that a migration writes, without what differs between any two runs."""
    claims = store.list(NICClaim)
    owners = {each.uid: each.name for each in claims}
    text = json.dumps(
        {
            "objects": [
                each.with_metadata(
                    uid="", resource_version="", creation_timestamp=None, generation=0
                ).to_wire()
                for kind in KINDS
                for each in store.list(kind)
            ],
            "nv-ipam": left_of_nv_ipam(store),
            "backup": sorted(BACKUP.read_text().replace(",\n", "\n").splitlines())
            if BACKUP.exists()
            else None,
        }
    )
    for uid, name in owners.items():
        text = text.replace(uid, name)
    return json.loads(text, object_hook=lambda found: {**found, "since": None})


def left_of_nv_ipam(store):
    legacy = store.get(ConfigMap, CONFIG_MAP_NAME, "kube-system")
    blocks = [each.metadata.annotations.get(BLOCKS_ANNOTATION) for each in store.list(Node)]
    return legacy and legacy.data, blocks


def test_nv_ipam_is_taken_over_in_a_safe_order(nv_ipam, migrate, kube_store, writes):
    status, output = migrate("nv-ipam", *FILES)
    assert status == 0, output
    assert "CIDRPool kube-system/routed is left alone" in output
    pools = kube_store.list(IPPool)
    assert [(p.name, p.spec.paused, p.block_of("b").start_ip) for p in pools] == [
        ("blue", False, "192.0.2.1"),
        ("six", False, "2001:db8::15"),
    ]
    claims = {each.uid: each for each in kube_store.list(NICClaim)}
    holders = {
        each.spec.address: claims[each.owner.uid].status.holder.node
        for each in kube_store.list(Allocation)
    }
    assert holders == {"192.0.2.5": "b", "2001:db8::16": "b", "192.0.2.30": "a"}
    assert left_of_nv_ipam(kube_store) == (None, [None, None])

    def step(request):
        kind = request.body.get("kind")
        if kind == "IPPool":
            return "paused pools" if request.body["spec"].get("paused") else "open pools"
        return "adoptions" if kind else request.method

    order = [name for name, _ in itertools.groupby(writes.sent, step)]
    assert order == ["paused pools", "adoptions", "open pools", "PATCH", "DELETE"]

    writes.sent.clear()
    assert "nothing to migrate" in migrate("nv-ipam", *FILES)[1]
    assert writes.sent == []


def test_a_dry_run_prints_the_whole_plan_and_writes_nothing(nv_ipam, migrate, writes):
    Path("files").mkdir()
    Path("a.store").rename("files/a")
    Path("files/.DS_Store").write_bytes(b"\0")
    status, output = migrate("nv-ipam", "--dry-run", "--store-dir", "files")
    assert (status, writes.sent, BACKUP.exists()) == (0, [], False)
    for words in (
        "create pool blue, paused: {vxnet: lan, subnet: 192.0.2.0/24",
        "block 192.0.2.21-192.0.2.40 for node a",
        "adopt 192.0.2.5/24, 2001:db8::16/64 of pod default/db-0 (eth0 on node b)",
        "adopt 192.0.2.30/24 of container c9",
        f"clear annotation {BLOCKS_ANNOTATION} of node b",
        f"delete ConfigMap kube-system/{CONFIG_MAP_NAME}",
    ):
        assert words in output


def test_faults_are_named_and_nothing_is_written(nv_ipam, migrate, kube_store, writes):
    rival = kube_store.create(pool())
    writes.sent.clear()
    Path("bad.store").write_text(Path("a.store").read_text().replace("c9", "c8"))
    status, output = migrate("nv-ipam", "--store-file", "a=bad.store")
    assert status == 1
    assert [line.startswith("fault: ") for line in output.splitlines()] == [True, True, False]
    assert "checksum" in output
    assert "a different pool blue" in output
    assert (writes.sent, BACKUP.exists()) == ([], False)

    kube_store.delete(rival)
    writes.sent.clear()
    for arguments, words in [
        (["--backup", "a.store"], "is no backup of a migration"),
        (["--backup", "missing/backup.json"], "No such file"),
        (["--store-file", "a.store"], "NODE=PATH"),
        (["--store", "sqlite:store.db"], "needs Kubernetes"),
    ]:
        status, output = migrate("nv-ipam", *arguments)
        assert (status, writes.sent) == (1, [])
        assert words in output


def go_back(apiserver):
    """The quick way, which is safe only because no daemon runs."""
    for kind in (NICClaim, Allocation, IPPool):
        delete_all(apiserver, paths.collection(kind))
    if BACKUP.exists():
        for item in json.loads(BACKUP.read_text())["items"]:
            apiserver.api.apply(item)
        BACKUP.unlink()


@pytest.mark.parametrize("system", ["nv-ipam", "hostnic"])
def test_killed_after_any_write_and_run_again_it_ends_the_same(
    system, foreign_crds, migrate, kube_store, writes, request
):
    arguments = []
    if system == "nv-ipam":
        request.getfixturevalue("nv_ipam")
        arguments = FILES
    else:
        kube_store.create(vxnet())
        populate(foreign_crds, HOSTNIC)
    writes.sent.clear()
    assert migrate(system, *arguments)[0] == 0
    unbroken, count = state(kube_store), len(writes.sent)
    assert count >= 7
    for limit in range(1, count):
        go_back(foreign_crds)
        writes.sent, writes.limit = [], limit
        with pytest.raises(writes.Killed):
            migrate(system, *arguments)
        writes.limit = None
        assert migrate(system, *arguments)[0] == 0
        assert state(kube_store) == unbroken, f"after write {limit}"


def test_the_backup_brings_back_no_node_that_has_left(nv_ipam, migrate, apiserver, kube_store):
    assert migrate("nv-ipam")[0] == 0
    apiserver.api.delete("Node", "a")
    apiserver.kubectl("apply", "--server-side", "-f", BACKUP.resolve(), check=False)
    assert [each.name for each in kube_store.list(Node)] == ["b"]


def test_the_guides_way_back_leaves_nothing_of_podnic(
    nv_ipam, migrate, apiserver, kube_store, tools
):
    before = left_of_nv_ipam(kube_store)
    assert migrate("nv-ipam", *FILES)[0] == 0
    script = "\n".join(page("migrate-nv-ipam.md").scripts("Go back"))
    path = os.pathsep.join((str(Path(sys.executable).parent), str(tools), os.defpath))
    variables = {"PATH": path, "KUBECONFIG": apiserver.kubeconfig, "HOME": str(Path.cwd())}
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env=variables, check=True, timeout=240
    )
    assert left_of_nv_ipam(kube_store) == before
    assert [kube_store.list(kind) for kind in (NICClaim, Allocation, IPPool)] == [[], [], []]


def test_the_controller_migrates_at_start_under_its_own_role(
    nv_ipam, rbac, kube_store, monkeypatch
):
    before = left_of_nv_ipam(kube_store)
    controller = KubernetesStore.connect(controller_kubeconfig(rbac))
    with monkeypatch.context() as patched:
        patched.setenv("MIGRATOR_DISABLE_MIGRATION", "false")
        migrate_at_start(controller, "lan")
    with pytest.raises(Faulty, match="VxNet lost does not exist"):
        migrate_at_start(controller, "lost")
    assert kube_store.list(IPPool) == []

    migrate_at_start(controller, "lan")
    assert [each.name for each in kube_store.list(NICClaim)] == ["db-0.podnic.eth0"]
    assert left_of_nv_ipam(kube_store) == (None, [None, None])
    kube_store.update(kube_store.get(IPPool, "six").with_spec(default=True))
    edited = state(kube_store)
    migrate_at_start(controller, "lan")
    assert state(kube_store) == edited

    saved = kube_store.get(ConfigMap, BACKUP_NAME, "kube-system").data["backup.json"]
    rbac.kubectl("apply", "--server-side", "-f", "-", stdin=saved)
    assert left_of_nv_ipam(kube_store) == before
    controller.close()


def test_a_running_controller_keeps_the_blocks_that_it_migrated(
    foreign_crds, rbac, migrate, kube_store
):
    kube_store.create(vxnet())
    populate(rbac, [config_map(), node("a", ("192.0.2.41", "192.0.2.60")), node("b")])
    command = [sys.executable, "-m", "podnic", "controller", "--store", "kubernetes"]
    environment = {**os.environ, "KUBECONFIG": controller_kubeconfig(rbac)}

    def blocks():
        pools = kube_store.list(IPPool)
        return {b.node_name: b.start_ip for pool in pools for b in pool.status.allocations}

    with subprocess.Popen([*command, "--migrate-nv-ipam", "lan"], env=environment) as controller:
        try:
            eventually(lambda: "b" in blocks(), timeout=120)
        finally:
            controller.terminate()
    assert blocks() == {"a": "192.0.2.41", "b": "192.0.2.1"}
    assert left_of_nv_ipam(kube_store) == (None, [None, None])


def test_hostnic_is_taken_over_onto_cloud_vxnets(foreign_crds, migrate, kube_store):
    kube_store.create(vxnet(qingcloud={"id": "vxnet-other"}))
    populate(foreign_crds, HOSTNIC)
    status, output = migrate("hostnic")
    assert status == 0, output
    assert "only when it is restarted" in output
    assert kube_store.get(VxNet, "vxnet-one").spec.qingcloud.id == "vxnet-one"
    assert [each.name for each in kube_store.list(IPPool)] == ["vxnet-one", "vxnet-one.kube-public"]
    (db,) = kube_store.list(NICClaim)
    assert (db.status.addresses, db.status.holder.pod) == (("172.16.3.70/24",), "db-0")
