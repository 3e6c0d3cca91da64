"""Pods that the stock macvlan plugin set up, through a migration and their next move."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from podnic.lab import traffic
from podnic.lab.node import pod_args
from podnic.lab.sampler import Sampler
from podnic.model.allocation import Allocation
from podnic.model.claim import NICClaim
from podnic_cni.install import install
from tests.support.kube import daemon_kubeconfig
from tests.support.migration import config_map, node, populate, running, store_text
from tests.support.objects import vxnet
from tests.support.waiting import eventually

STOCK = Path("/usr/lib/cni")
DB, WEB, HIDDEN = "192.0.2.61", "192.0.2.62", "192.0.2.63"


def macvlan(daemon, verb, sandbox, ipam, ifname="eth0"):
    config = {"cniVersion": "1.0.0", "name": "lan", "type": "macvlan", "master": "eth0"}
    return daemon.call(
        verb,
        sandbox,
        ifname=ifname,
        plugin=STOCK / "macvlan",
        stdin=json.dumps({**config, "ipam": ipam}).encode(),
        env={"CNI_PATH": f"{daemon.bin_dir}:{STOCK}"},
        args=pod_args(sandbox),
    ).checked()


def old_config(daemon):
    """What the pods' network has said all along, and now reaches podnic."""
    return {"type": "nv-ipam", "poolName": "blue", "socket": str(daemon.socket)}


@pytest.fixture
def daemons(rbac, migrate, fabric, start_node):
    """On nodes a and b, under their own role."""
    blocks = node("a", ("192.0.2.61", "192.0.2.80")), node("b", ("192.0.2.81", "192.0.2.100"))
    populate(rbac, [config_map(), *blocks])
    started = []
    for name in "ab":
        host = fabric.add_node(name)
        host.cleanup.enter_context(closing(rbac.serve_in(host.entered)))
        env = {"KUBECONFIG": daemon_kubeconfig(rbac, name)}
        started.append(start_node(name, store="kubernetes", env=env, wait=False))
        install(started[-1].bin_dir, "nv-ipam")
    for daemon in started:
        daemon.await_ready()
    return started


def test_pods_keep_their_traffic_and_then_their_address(daemons, migrate, fabric, rbac, kube_store):
    a, b = daemons
    kube_store.create(vxnet())

    def schedule(name, daemon, *ips, **options):
        sandbox = fabric.add_sandbox(name)
        sandbox.uid = populate(rbac, [running(name, daemon.name, *ips, **options)])[0]["metadata"][
            "uid"
        ]
        sandbox.spawn("sleep", "600")  # The pause container, by which a daemon can find it.
        traffic.serve(sandbox)
        return sandbox

    def allocated():
        return [each.spec.address for each in kube_store.list(Allocation)]

    stateful = {"owner": ("StatefulSet", "db")}
    db, web, hidden = (
        schedule("db-0", a, DB, **stateful),
        schedule("web", a, WEB),
        schedule("job", a),
    )
    for sandbox, address, ifname in (
        (db, DB, "eth0"),
        (web, WEB, "eth0"),
        (hidden, HIDDEN, "net1"),
    ):
        static = {"type": "static", "addresses": [{"address": f"{address}/24"}]}
        macvlan(a, "ADD", sandbox, static, ifname)
        eventually(lambda address=address: traffic.ask(fabric.neighbour, address, timeout=1))
    entry = ("blue", hidden.container_id, "net1", HIDDEN, "job", hidden.uid)
    Path("a.store").write_text(store_text(entry))

    answers = []

    def ask_all():
        answers.extend(
            traffic.ask(fabric.neighbour, each, timeout=20) for each in (DB, WEB, HIDDEN)
        )

    with traffic.Worker(ask_all):
        status, output = migrate("nv-ipam", "--network", "lan", "--store-file", "a=a.store")
        assert status == 0, output
        eventually(lambda: a.log().count("adopted the sandbox") == 3)
        a.restart()
        count = len(answers)
        eventually(lambda: len(answers) > count + 3)
    assert all(answers)
    assert allocated() == [DB, WEB, HIDDEN]

    with Sampler(fabric.sandboxes) as sampler:
        newcomer = schedule("newcomer", a)
        assert macvlan(a, "ADD", newcomer, old_config(a)).addresses == ["192.0.2.64"]

        macvlan(a, "DEL", hidden, old_config(a), "net1")
        eventually(lambda: HIDDEN not in allocated())

        # No DEL reaches podnic for this one.
        rbac.api.delete("Pod", "web", gracePeriodSeconds=0)
        web.close()
        eventually(lambda: WEB not in allocated(), timeout=90)

        macvlan(a, "DEL", db, old_config(a))
        rbac.api.delete("Pod", "db-0", gracePeriodSeconds=0)
        successor = schedule("db-0", b, **stateful)
        assert macvlan(b, "ADD", successor, old_config(b)).addresses == [DB]
    assert sampler.duplicates == set()
    assert kube_store.get(NICClaim, "db-0.lan.eth0", "default").status.holder.node == "b"
    eventually(lambda: traffic.ask(fabric.neighbour, DB, timeout=1))
