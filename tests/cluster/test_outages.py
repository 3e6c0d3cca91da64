"""What pods see when podnic's parts, the API server or a node fail."""

import contextlib
import json
import time
from functools import partial

import pytest

from tests.support.cluster.lab import PROVIDERS, send_to, stateful_set
from tests.support.cluster.observers import Pinger
from tests.support.cluster.tenants import address_of, is_ready, node_of, pod, soon, uid_of, who

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


@pytest.fixture(scope="module")
def lab(new_lab):
    """n1 and n2 run podnic. n3's daemon is started by the test that needs it."""
    lab = new_lab(nodes=3, proxy_mode="")
    for name in ("n1", "n2"):
        lab.podnic.start_daemon(name)
    lab.podnic.controller = lab.podnic.start_controller()
    return lab


def test_the_cni_config_is_written_only_once_the_daemon_can_serve(lab):
    cluster, node = lab.cluster, lab.cluster.nodes["n3"]
    node.nft("""
        table inet refuse { chain out { type filter hook output priority 0
        meta l4proto tcp ip daddr 10.77.0.10 counter reject with tcp reset; }; }
    """)
    node.kubelet.pause()  # so that only the daemon is counted
    daemon = lab.podnic.start_daemon("n3")

    def attempts():
        listed = json.loads(node.run("nft", "-j", "list", "table", "inet", "refuse").stdout)
        (rule,) = (entry["rule"] for entry in listed["nftables"] if "rule" in entry)
        return next(step["counter"]["packets"] for step in rule["expr"] if "counter" in step)

    soon(lambda: node.path("/run/podnic/podnic.sock").exists() or attempts() > 20)
    seen = attempts()
    soon(lambda: attempts() > seen + 2)
    assert daemon.running
    assert node.cni_configs() == []

    node.nft("delete table inet refuse")
    node.kubelet.resume()
    (path,) = soon(node.cni_configs)
    conflist = json.loads(path.read_text())
    config = {
        **conflist["plugins"][0],
        "name": "podnic",
        "cniVersion": "1.1.0",
        "timeoutSeconds": 1,
    }
    status = {"CNI_COMMAND": "STATUS", "CNI_PATH": "/opt/cni/bin"}
    node.run("/opt/cni/bin/podnic", stdin=json.dumps(config), env=status)
    cluster.wait_until_ready()
    assert cluster.api.get("NICNode", "n3")["spec"]["addresses"] == [node.address]


def test_pods_start_and_move_while_the_controller_is_down(lab):
    lab.podnic.controller.stop()
    try:
        tenant = lab.tenant()
        tenant.apply(stateful_set(node="n1"), pod("once", node="n2"))
        old, once = tenant.ready("db-0"), tenant.ready("once")
        identity = lab.identity(old)
        send_to(tenant, "db", "n2")
        tenant.delete("Pod", "db-0")
        tenant.delete("Pod", "once")
        assert lab.identity(tenant.ready("db-0", after=old)) == identity
        soon(lambda: address_of(once) not in lab.allocated(tenant.pool))
    finally:
        lab.podnic.controller.start()


def stranded(lab, tenant):
    """db-0 runs on n3, and its successor will start on n1."""
    old = tenant.ready("db-0")
    send_to(tenant, "db", "n1")
    return old, lab.identity(old)


def test_a_silent_node_keeps_its_addresses_until_somebody_vouches_for_its_death(lab):
    cluster, node = lab.cluster, lab.cluster.nodes["n3"]
    if "n3" not in lab.podnic.daemons:
        lab.podnic.start_daemon("n3")
    released, tainted, alive = tenants = [lab.tenant() for _ in range(3)]
    for tenant in tenants:
        tenant.apply(stateful_set(node="n3"))
    before = {tenant: stranded(lab, tenant) for tenant in tenants}

    cluster.partition("n3")
    for tenant in tenants:
        tenant.delete("Pod", "db-0", gracePeriodSeconds=0)
    for tenant in tenants:
        tenant.warning("db-0", "n3", OUT_OF_SERVICE, "podnic release")
        assert not is_ready(tenant.get("Pod", "db-0"))
        assert who(cluster.client, address_of(before[tenant][0]))
    for tenant in (released, tainted):  # as powering the node off would
        cluster.sandbox(before[tenant][0]).ip("link delete eth0")

    (claim,) = released.items("NICClaim")
    lab.podnic.cli("release", claim["metadata"]["name"], "-n", released.name, "--force")
    old, identity = before[released]
    assert lab.identity(released.ready("db-0", after=old)) == identity
    assert not is_ready(tainted.get("Pod", "db-0"))

    cluster.kubectl("taint", "node", node.name, f"{OUT_OF_SERVICE}=nodeshutdown:NoExecute")
    old, identity = before[tainted]
    assert lab.identity(tainted.ready("db-0", after=old)) == identity

    # For this one the taint was a lie, and the wire says so.
    old, identity = before[alive]
    alive.warning("db-0", address_of(old), identity.mac)
    assert not is_ready(alive.get("Pod", "db-0"))
    assert who(cluster.client, address_of(old))

    cluster.heal("n3")
    lab.podnic.daemons["n3"].kill()
    lab.podnic.daemons["n3"].start()
    new = alive.ready("db-0", after=old)
    assert (node_of(new), lab.identity(new)) == ("n1", identity)
    for old, _ in before.values():
        lab.assert_handed_over(address_of(old), holders=2)


def test_running_pods_lose_no_packet_while_everything_restarts(lab):
    cluster, podnic = lab.cluster, lab.podnic
    tenants = [lab.tenant(provider) for provider in PROVIDERS]
    for tenant in tenants:
        tenant.apply(pod("first", node="n1"), pod("second", node="n2"))
    pods = {(t, name): t.ready(name) for t in tenants for name in ("first", "second")}
    services = [podnic.daemons["n1"], podnic.daemons["n2"], podnic.controller]

    def beats():
        nodes = [cluster.api.get("NICNode", name) for name in ("n1", "n2")]
        return {node["status"]["reconciledAt"] for node in nodes}

    def has_missed_the_store(service):
        return "no answer from the Kubernetes API server" in service.output()[logged[service] :]

    with contextlib.ExitStack() as stack:
        pingers = [
            stack.enter_context(Pinger(cluster.client, address_of(p))) for p in pods.values()
        ]
        soon(lambda: all(pinger.answered_since(0) for pinger in pingers))
        began, earlier = time.time(), beats()
        services[0].kill()
        for service in services[1:]:
            service.stop()
        cluster.control_plane.stop()
        logged = {service: len(service.output()) for service in services}
        for service in services:  # with no store to tell them what they hold
            service.start()
        for service in services:
            service.wait_until("miss the store", partial(has_missed_the_store, service))
        cluster.control_plane.start()
        soon(lambda: beats().isdisjoint(earlier))
        ended = time.time()
        soon(lambda: all(pinger.answered_since(ended) for pinger in pingers))

    assert [sent for pinger in pingers for sent in pinger.lost() if sent > began] == []
    tenants[0].apply(pod("later", node="n1"))
    tenants[0].ready("later")
    soon(lambda: lab.api.get("IPPool", tenants[0].pool.name)["status"].get("used") == 3)
    assert all(service.running for service in services)
    for (tenant, name), running in pods.items():
        (claim,) = (c for c in tenant.items("NICClaim") if c["status"]["holder"]["pod"] == name)
        assert claim["status"]["holder"]["podUID"] == uid_of(running)
