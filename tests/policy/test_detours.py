"""Ways round a pod's rules: by another link, during a repair, and after a lost journal."""

import shutil
import signal
import socket
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from podnic.features import policy_tables
from podnic.model.objects.peer_slice import PeerSlice
from podnic.net import nft_expressions as nft
from podnic.net.netns.sandbox import Host
from podnic.node.policy.enforcer import Enforcer
from podnic.policy.rules import Isolation, PortRange, Rule
from tests.policy.test_lifecycle import DB_FOR_FRIENDS, peer_set, second_interface, trio
from tests.support.node import services
from tests.support.policy.cases import labelled, policy
from tests.support.policy.probes import Probe
from tests.support.waiting import eventually


@pytest.mark.parametrize("kind", ["macvlan", "guarded"])
def test_a_second_interface_is_no_way_to_the_first_ones_address(world, kind):
    a, b = world.start()
    db, stranger = world.pod(a, "x/db", kind, {"app": "db"}), world.pod(b, "x/stranger")
    net1 = second_interface(world, a, db)
    prober, probe = world.serve(), Probe(stranger, db, 0, "UDP", 80)
    assert prober.answered([probe]) or kind == "guarded"
    stranger.host.ip(f"route add {db.ips[0]}/32 via {net1.ips[0]}")

    world.set_policies(policy("db", podSelector=labelled(app="db"), policyTypes=["Ingress"]))

    eventually(lambda: not prober.answered([probe]))


def test_the_side_link_stays_judged_while_a_lost_link_is_made_again(world):
    a, _ = world.start()
    db, local = world.pod(a, "x/db", labels={"app": "db"}), world.pod(a, "x/local", "device")
    world.set_policies(DB_FOR_FRIENDS)
    with world.serve() as prober:
        world.await_matrix(prober)

    world.rig.cut_off(a.host)
    a.host.ip("link del eth0")
    world.fabric.add_nics(a.host, "eth0")
    a.host.ip("link set eth0 up")

    with (
        db.host.socket(socket.AF_INET, socket.SOCK_DGRAM) as server,
        local.host.socket(socket.AF_INET, socket.SOCK_DGRAM) as client,
    ):
        server.bind(("", 9))
        for _ in range(400):
            client.sendto(b"?", (db.cluster_ips[0], 9))
            time.sleep(0.005)
        assert "cannot repair the pod's network" in a.log()
        with pytest.raises(BlockingIOError):
            server.recv(1, socket.MSG_DONTWAIT)


def test_a_pod_whose_record_was_rebuilt_does_not_take_strangers_for_its_node(world):
    a, _ = world.start("off")
    db = world.pod(a, "x/db", labels={"app": "db"})
    world.pod(a, "x/local")
    node, client = world.host("a"), world.host("client")
    prober = world.serve()
    a.kill()
    shutil.rmtree(a.state_dir)
    a.start()
    eventually(lambda: a.log().count("rebuilt the journal's record") == 2)

    world.set_policies(DB_FOR_FRIENDS)
    world.restart(a, "enforce")

    world.await_matrix(prober)
    services.proxy(a.host, {}, (db.ips, 80))
    assert not prober.answered([Probe(client, node, 0, "TCP", services.NODE_PORT)])


def test_going_back_to_a_selector_waits_for_its_peers_again(world):
    db, friend, _ = trio(world)
    prober, allowed = world.serve(), Probe(friend, db, 0, "UDP", 80)

    def allow(*apps):
        term = {"key": "app", "operator": "In", "values": apps}
        rule = {"from": [{"podSelector": {"matchExpressions": [term]}}]}
        world.set_policies(policy("db", podSelector=labelled(app="db"), ingress=[rule]))

    allow("friend")
    world.await_matrix(prober)
    first = {each.name for each in world.rig.store.list(PeerSlice)}
    allow("friend", "other")
    eventually(lambda: first.isdisjoint(each.name for each in world.rig.store.list(PeerSlice)))
    second = peer_set(db.host)

    world.rig.controller.send_signal(signal.SIGSTOP)
    try:
        allow("friend")
        time.sleep(0.1)
        assert prober.answered([allowed])
    finally:
        world.rig.controller.send_signal(signal.SIGCONT)
    eventually(lambda: peer_set(db.host) != second)


def test_on_the_node_a_refused_pod_holds_up_no_other_and_a_leaving_one_stays(fabric, monkeypatch):
    node = fabric.add_node("a")
    compile_rules = policy_tables._compile

    def with_a_flaw(direction, rules):
        compiled = compile_rules(direction, rules)
        if rules and rules[0].source == "flawed":
            chain = compiled.chains[-1]._replace(rules=(nft.jump("nowhere"),))
            return compiled._replace(chains=(*compiled.chains[:-1], chain))
        return compiled

    monkeypatch.setattr(policy_tables, "_compile", with_a_flaw)
    records = [
        Mock(pod=name, phase="Ready", own_link=(port, Mock(addresses=())), unplug_fault="")
        for name, port in (("flawed", 81), ("sound", 82))
    ]
    for each in records:
        each.claim.namespace = each.pod_uid = "x"
        each.as_pod.return_value = each.pod

    def isolation(record):
        port = record.own_link[0]
        return Isolation(egress=(Rule(record.pod, None, (PortRange("TCP", port, port),)),))

    with node.entered(), Host() as host:
        events, peers = Mock(), Mock(members=dict)
        enforcer = Enforcer(
            "enforce",
            events,
            Mock(records=lambda: records),
            SimpleNamespace(host=host),
            Mock(),
            Mock(now=isolation),
            peers,
            60,
        )
        monkeypatch.setattr(enforcer, "_set_sandbox", Mock())
        enforcer.run()
        rules = node.nft("list ruleset")
        assert ("dport 82" in rules, "dport 81" in rules, "trial" in rules) == (True, False, False)
        assert [call.args[0] for call in events.warning.mock_calls] == ["flawed"]

        records[1].phase = "Leaving"
        enforcer.run()
        assert "dport 82" in node.nft("list ruleset")
        records.clear()
        enforcer.run()
        assert "podnic_policy" not in node.nft("list ruleset")
