"""Pods that another plugin set up, through a migration and their next move, under real daemons."""

import json
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from podnic.lab import traffic
from podnic.lab.node import pod_args
from podnic.lab.sampler import Sampler
from podnic.model import annotations
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic_cni.install import install
from tests.support.kube import daemon_kubeconfig
from tests.support.migration import (
    BLUE,
    config_map,
    hostnic_pool,
    hostnic_table,
    node,
    populate,
    running,
    store_text,
)
from tests.support.node.site import QUICK, span
from tests.support.objects import pool, vxnet
from tests.support.tools import CNI_PLUGINS
from tests.support.waiting import eventually

DB, WEB, HIDDEN = "192.0.2.61", "192.0.2.62", "192.0.2.63"
STATEFUL = {"owner": ("StatefulSet", "db")}


class Scene:
    """Daemons on nodes a and b, under their own role, and the test as kubelet and runtime."""

    def __init__(self, apiserver, store, fabric, start_node):
        self.apiserver, self.store, self.fabric = apiserver, store, fabric
        store.create(vxnet())
        started = []
        for name in "ab":
            host = fabric.add_node(name)
            host.cleanup.enter_context(closing(apiserver.serve_in(host.entered)))
            env = {"KUBECONFIG": daemon_kubeconfig(apiserver, name)}
            started.append(start_node(name, store="kubernetes", env=env, args=QUICK, wait=False))
        for daemon in started:
            daemon.await_ready()
        self.daemons = started

    def schedule(self, name, daemon, *ips, **options):
        sandbox = self.fabric.add_sandbox(name)
        (stored,) = populate(self.apiserver, [running(name, daemon.name, *ips, **options)])
        sandbox.uid = stored["metadata"]["uid"]
        sandbox.spawn("sleep", "600")  # The pause container, by which a daemon can find it.
        traffic.serve(sandbox)
        return sandbox

    def remove(self, sandbox):
        self.apiserver.api.delete("Pod", sandbox.name, gracePeriodSeconds=0)

    def allocated(self):
        return [each.spec.address for each in self.store.list(Allocation)]

    def answers(self, address):
        return eventually(lambda: traffic.ask(self.fabric.neighbour, address, timeout=1)).name

    @contextmanager
    def no_packet_lost(self, *addresses):
        replies = []

        def ask_all():
            replies.extend(traffic.ask(self.fabric.neighbour, a, timeout=20) for a in addresses)

        for address in addresses:
            self.answers(address)
        with traffic.Worker(ask_all):
            yield
            count = len(replies)
            eventually(lambda: len(replies) > count + len(addresses))
        assert all(replies)


@pytest.fixture
def scene(foreign_crds, rbac, migrate, kube_store, fabric, start_node):
    return Scene(rbac, kube_store, fabric, start_node)


def macvlan(daemon, verb, sandbox, ipam=None, ifname="eth0"):
    """By default with the IPAM section that the network has had all along."""
    ipam = ipam or {"type": "nv-ipam", "poolName": "blue", "socket": str(daemon.socket)}
    config = {"cniVersion": "1.0.0", "name": "lan", "type": "macvlan", "master": "eth0"}
    return daemon.call(
        verb,
        sandbox,
        ifname=ifname,
        plugin=CNI_PLUGINS / "macvlan",
        stdin=json.dumps({**config, "ipam": ipam}).encode(),
        env={"CNI_PATH": f"{daemon.bin_dir}:{CNI_PLUGINS}"},
        args=pod_args(sandbox),
    ).checked()


def as_nv_ipam_did(daemon, sandbox, address, ifname="eth0"):
    static = {"type": "static", "addresses": [{"address": f"{address}/24"}]}
    macvlan(daemon, "ADD", sandbox, static, ifname)
    return sandbox


@pytest.fixture
def nv_ipam(scene):
    blocks = node("a", ("192.0.2.61", "192.0.2.80")), node("b", ("192.0.2.81", "192.0.2.100"))
    populate(scene.apiserver, [config_map(), *blocks])
    for daemon in scene.daemons:
        install(daemon.bin_dir, "nv-ipam")


def test_pods_keep_their_traffic_and_then_their_address(scene, nv_ipam, migrate, writes):
    a, b = scene.daemons
    db = as_nv_ipam_did(a, scene.schedule("db-0", a, DB, **STATEFUL), DB)
    web = as_nv_ipam_did(a, scene.schedule("web", a, WEB), WEB)
    hidden = as_nv_ipam_did(a, scene.schedule("job", a), HIDDEN, "net1")
    entry = ("blue", hidden.container_id, "net1", HIDDEN, "job", hidden.uid)
    Path("a.store").write_text(store_text(entry))

    def migrate_until_killed(limit):
        writes.sent, writes.limit = [], limit
        with suppress(writes.Killed):
            status, output = migrate("nv-ipam", "--store-file", "a=a.store")
            assert status == 0, output
            return True
        return False

    with scene.no_packet_lost(DB, WEB, HIDDEN):
        assert not migrate_until_killed(2)
        assert any(migrate_until_killed(2) for _ in range(100))
        writes.limit = None
        eventually(lambda: a.log().count("adopted the sandbox") == 3)
        a.restart()
    assert scene.allocated() == [DB, WEB, HIDDEN]

    with Sampler(scene.fabric.sandboxes) as sampler:
        assert macvlan(a, "ADD", scene.schedule("newcomer", a)).addresses == ["192.0.2.64"]

        macvlan(a, "DEL", hidden, ifname="net1")
        eventually(lambda: HIDDEN not in scene.allocated())

        scene.remove(web)  # No DEL comes, and the sandbox lives on.
        eventually(lambda: WEB not in scene.allocated())
        assert web.addresses() == set()

        macvlan(a, "DEL", db)
        scene.remove(db)
        assert macvlan(b, "ADD", scene.schedule("db-0", b, **STATEFUL)).addresses == [DB]
    assert sampler.duplicates == set()
    assert scene.store.get(NICClaim, "db-0.podnic.eth0", "default").status.holder.node == "b"
    assert scene.answers(DB) == "db-0"


def test_an_address_that_no_sandbox_has_is_held_until_its_pod_is_gone(scene, nv_ipam, migrate):
    a, _ = scene.daemons
    unseen = scene.schedule("unseen", a, WEB)
    as_nv_ipam_did(a, scene.schedule("db-0", a, DB), DB)
    Path("a.store").write_text(store_text(("blue", "c1", "eth0", HIDDEN, "long-gone", "uid")))
    assert migrate("nv-ipam", "--store-file", "a=a.store")[0] == 0
    eventually(lambda: "adopted the sandbox" in a.log() and HIDDEN not in scene.allocated())
    a.restart()
    eventually(lambda: a.status().ok)
    assert scene.allocated() == [DB, WEB]
    scene.remove(unseen)
    eventually(lambda: scene.allocated() == [DB])


@pytest.mark.parametrize("known_by", ["pod", "container"])
def test_both_addresses_of_a_pod_with_two_pools_stay_held(scene, migrate, known_by):
    a, _ = scene.daemons
    second = "198.18.0.61"
    green = {**BLUE, "subnet": "198.18.0.0/24", "gateway": "198.18.0.1"}
    populate(scene.apiserver, [config_map({"blue": BLUE, "green": green}), node("a"), node("b")])
    install(a.bin_dir, "nv-ipam")
    pod = as_nv_ipam_did(a, scene.schedule("web", a), WEB)
    pod.ip(f"address add {second}/24 dev eth0")
    who = ("web", pod.uid) if known_by == "pod" else ("", "")
    used = {"blue": WEB, "green": second}
    entries = ((name, pod.container_id, "eth0", ip, *who) for name, ip in used.items())
    Path("a.store").write_text(store_text(*entries))
    for _ in range(2):
        status, output = migrate("nv-ipam", "--store-file", "a=a.store")
        assert (status, "belongs to" in output) == (0, False), output

    eventually(lambda: a.log().count("adopted the sandbox") == 2)
    a.restart()
    assert scene.allocated() == [WEB, second]
    macvlan(a, "DEL", pod)
    assert scene.allocated() == []


def as_hostnic_did(daemon, sandbox, address):
    """A veth to the node, which answers for the pod on the wire."""
    daemon.host.ip(
        f"link add vnic0 up type veth peer name eth0 netns {sandbox.path}",
        f"route add {address}/32 dev vnic0",
    )
    daemon.host.write_sysctls({"ipv4/conf/eth0/proxy_arp": 1, "ipv4/neigh/eth0/proxy_delay": 0})
    sandbox.ip(
        "link set eth0 up",
        f"address add {address}/32 dev eth0",
        f"route add default via {daemon.host.ipv4} dev eth0 onlink",
    )
    return sandbox


def test_hostnics_pods_and_annotations_live_on(scene, migrate):
    a, b = scene.daemons
    ends = {"rangeStart": "192.0.2.50", "rangeEnd": "192.0.2.99"}
    theirs = hostnic_pool(cidr="192.0.2.0/24", gateway="192.0.2.1", **ends)
    table = hostnic_table({"Default": ["vxnet-one"]})
    on_other = node("b")
    on_other["metadata"]["annotations"] = {annotations.HOSTNIC_VXNET: "other"}
    populate(scene.apiserver, [theirs, table, node("a"), on_other])
    scene.store.create(vxnet("other"))
    scene.store.create(pool("elsewhere", vxnet="other", ranges=span(200, 201)))
    db = as_hostnic_did(a, scene.schedule("db-0", a, DB, **STATEFUL), DB)

    with scene.no_packet_lost(DB):
        status, output = migrate("hostnic")
        assert status == 0, output
        eventually(lambda: "adopted the sandbox" in a.log())

    def start(name, daemon, **options):
        sandbox = scene.schedule(name, daemon, **options)
        return daemon.add(sandbox, args=pod_args(sandbox), config={"serviceCIDRs": []})

    taken = start("rival", a, annotations={annotations.HOSTNIC_IP_LIST: f'["{DB}"]'})
    assert (taken.code, "db-0" in taken.message) == (11, True)
    fixed = {annotations.HOSTNIC_VXNET: "lan", annotations.HOSTNIC_IP: WEB}
    assert start("fixed", b, annotations=fixed).checked().addresses == [WEB]
    listed = {annotations.HOSTNIC_IP_LIST: f'["{HIDDEN}"]'}
    assert start("listed", a, annotations=listed).checked().addresses == [HIDDEN]
    by_pod = start("by-pod", a, annotations={annotations.HOSTNIC_VXNET: "other"}).checked()
    by_node = start("by-node", b).checked()
    assert sorted(by_pod.addresses + by_node.addresses) == ["192.0.2.200", "192.0.2.201"]

    with Sampler(scene.fabric.sandboxes) as sampler:
        a.delete(db, args=pod_args(db)).checked()
        assert db.addresses() == set()
        db.close()
        scene.remove(db)
        assert start("db-0", b, **STATEFUL).checked().addresses == [DB]
    assert sampler.duplicates == set()
    assert scene.answers(DB) == "db-0"
