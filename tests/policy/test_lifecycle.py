"""Policy through a pod's start, a move, an outage and an operator's edits."""

import shutil
import socket

import pytest

from podnic.model.base import Metadata
from podnic.model.objects.peer_slice import GROUP_LABEL, PeerSlice, PeerSliceSpec
from tests.support import kube, prometheus
from tests.support.node import services
from tests.support.policy.cases import labelled, policy
from tests.support.policy.probes import End, Probe, Prober
from tests.support.policy.world import METRICS_PORT, MULTI_CRD
from tests.support.waiting import eventually

DENY_ALL = policy("deny", policyTypes=["Ingress", "Egress"])
FRIENDS = [{"podSelector": labelled(app="friend")}]
DB_FOR_FRIENDS = policy(
    "db", podSelector=labelled(app="db"), ingress=[{"from": FRIENDS}], egress=[{"to": FRIENDS}]
)


def trio(world, mode="enforce"):
    a, b = world.start(mode)
    db = world.pod(a, "x/db", labels={"app": "db"})
    friend = world.pod(b, "x/friend", labels={"app": "friend"})
    return db, friend, world.pod(b, "x/stranger")


def warning(world, name, reason):
    def found():
        fields = f"involvedObject.name={name},reason={reason}"
        return [each["message"] for each in world.api.items("Event", fields=fields)]

    return eventually(found, interval=0.1)[0]


@pytest.mark.parametrize("kind", ["macvlan", "guarded-device"])
def test_add_alone_denies_even_with_no_controller(world, kind):
    a, b = world.start()
    world.pod(a, "x/early")  # The daemon now watches the namespace.
    others = [world.pod(b, "y/other"), world.host("client"), world.host("a")]
    world.rig.controller.kill()
    world.set_policies(DENY_ALL)

    new = world.pod(a, "x/new", kind)
    a.kill()

    world.ends = [new, *others]
    between = {probe for probe in world.probes() if probe.source is not probe.destination}
    assert world.serve().answered(between) == world.expected() & between


def test_without_a_controller_blocks_and_listed_peers_work_and_new_peers_wait(world):
    db, *_ = trio(world)
    client = world.host("client")
    from_client = policy(
        "client",
        podSelector=labelled(app="db"),
        ingress=[{"from": [{"ipBlock": {"cidr": "198.51.100.0/24"}}]}],
    )
    world.set_policies(DB_FOR_FRIENDS)
    eventually(lambda: len(world.rig.store.list(PeerSlice)) == 3)
    world.rig.controller.kill()

    world.set_policies(DB_FOR_FRIENDS, from_client)
    second = world.pod(world.a, "x/db2", labels={"app": "db"})
    late = world.pod(world.b, "x/late", labels={"app": "friend"})

    prober = world.serve()
    waits = {p for p in world.probes() if late in p[:2] and {db, second} & {*p[:2]}}
    assert Probe(client, second, 0, "TCP", 80) in world.expected()
    world.await_matrix(prober, world.expected() - waits)
    world.rig.start_controller()
    world.await_matrix(prober)


def test_rules_stay_through_every_outage_and_come_back_if_flushed(world):
    db, *_ = trio(world)
    world.host("a")
    prober, a = world.serve(), world.a
    world.set_policies(DB_FOR_FRIENDS)
    world.await_matrix(prober)

    world.rig.controller.kill()
    world.rig.cut_off(a.host)
    for damage in (
        lambda: db.host.nft("flush ruleset"),
        lambda: a.host.nft("delete table inet podnic_policy"),
        lambda: db.host.nft(f"flush table netdev podnic_policy_{db.host.link('eth0').index:08x}"),
        lambda: db.host.nft(f"add element inet {peer_set(db.host)} {{ {world.ends[2].ips[0]} }}"),
    ):
        repairs = a.log().count("put back network policy")
        damage()
        eventually(lambda repairs=repairs: a.log().count("put back network policy") > repairs)
        world.await_matrix(prober)

    a.kill()
    world.await_matrix(prober, timeout=0)
    shutil.rmtree(a.state_dir)
    a.start()
    world.await_matrix(prober, timeout=0)
    world.rig.connect(a.host)
    for _ in range(20):  # Also while it reads everything again.
        world.await_matrix(prober, timeout=0)
    world.set_policies()
    world.await_matrix(prober)


def peer_set(host):
    table = f"podnic_policy_{host.link('eth0').index:08x}"
    (name,) = (
        word for word in host.nft(f"list table inet {table}").split() if word.startswith("pods4_")
    )
    return f"{table} {name}"


def test_an_edit_has_no_moment_that_allows_or_denies_more(world):
    db, friend, stranger = trio(world)
    prober = world.serve()
    world.set_policies(DB_FOR_FRIENDS)
    world.await_matrix(prober)
    allowed, denied = Probe(friend, db, 0, "UDP", 80), Probe(stranger, db, 0, "UDP", 80)

    for number in range(5):
        term = {"key": "app", "operator": "In", "values": ["friend", f"other{number}"]}
        rule = {"from": [{"podSelector": {"matchExpressions": [term]}}]}
        old = peer_set(db.host)
        world.set_policies(policy("db", podSelector=labelled(app="db"), ingress=[rule]))

        def is_edited(old=old):
            if prober.answered([allowed, denied]) != {allowed}:
                pytest.fail("a packet met half an edit")
            return peer_set(db.host) != old

        eventually(is_edited, interval=0)


def test_a_reused_address_loses_its_permissions_and_a_moved_pod_keeps_them(world):
    a, b = world.start()
    db = world.pod(a, "x/db", labels={"app": "db"})
    keeps = {"podnic.io/claim": "shared"}
    old = world.pod(b, "x/old", labels={"app": "friend"}, wishes=keeps)
    world.report(old)
    world.set_policies(DB_FOR_FRIENDS)
    with db.host.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("", 9))
        server.settimeout(0.1)

        def gets_through(sender):
            """Always from one port, so that the database's conntrack knows the flow."""
            with sender.host.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
                client.bind(("", 4000))
                client.sendto(b"?", (db.ips[0], 9))
                try:
                    return server.sendto(b"!", server.recvfrom(1)[1])
                except (TimeoutError, PermissionError):
                    return False

        eventually(lambda: gets_through(old))
        world.stop(b, old)
        heir = world.pod(a, "x/heir", wishes=keeps)
        assert heir.ips == old.ips
        eventually(lambda: not gets_through(heir))

        world.stop(a, heir)
        moved = world.pod(a, "x/moved", labels={"app": "friend"}, wishes=keeps)
        eventually(lambda: gets_through(moved))


def test_labels_of_pods_and_namespaces_count_as_they_change(world):
    db, friend, stranger = trio(world)
    visitor = world.pod(world.b, "y/visitor")
    prober = world.serve()
    from_prod = policy(
        "prod",
        podSelector=labelled(app="db"),
        ingress=[{"from": [{"namespaceSelector": labelled(tier="prod")}]}],
    )
    world.set_policies(DB_FOR_FRIENDS, from_prod)
    world.await_matrix(prober)
    assert Probe(visitor, db, 0, "TCP", 80) in world.expected()

    world.relabel(friend, app=None)
    world.relabel(stranger, app="friend")
    world.api.patch("Namespace", "y", {"metadata": {"labels": {"tier": None}}})
    world.namespaces["y"] = {"team": "blue"}
    world.await_matrix(prober)

    world.relabel(db, app=None)
    world.await_matrix(prober, set(world.probes()))


def test_one_pods_change_rewrites_one_slice_and_no_rule(world):
    db, *_ = trio(world)
    store = world.rig.store
    for number in range(30):
        end = End(
            f"x/many{number}",
            None,
            (f"10.244.{number % 10}.{number + 1}",),
            "c",
            "x",
            {"app": "friend"},
        )
        world.create(end)
        world.report(end)
    world.set_policies(DB_FOR_FRIENDS)
    eventually(lambda: sum(len(each.spec.members) for each in store.list(PeerSlice)) == 32)
    eventually(lambda: "10.244.9.30" in db.host.nft("list ruleset"))
    before, table = store.list(PeerSlice), db.host.run("nft", "-a", "list", "ruleset").stdout

    world.relabel(end, app=None)

    eventually(lambda: "10.244.9.30" not in db.host.nft("list ruleset"))
    (changed,) = (each for each in store.list(PeerSlice) if each not in before)
    assert changed.spec.members == ("10.244.9.10", "10.244.9.20")
    handles = [line for line in table.splitlines() if "# handle" in line and "pods4" in line]
    assert all(line in db.host.run("nft", "-a", "list", "ruleset").stdout for line in handles)


def test_slices_that_are_edited_deleted_or_copied_are_put_right(world):
    _, _, stranger = trio(world)
    prober, store = world.serve(), world.rig.store
    world.set_policies(DB_FOR_FRIENDS)
    world.await_matrix(prober)

    def contents():
        return {each.name: each.spec for each in store.list(PeerSlice)}

    right = contents()
    head, four, six = store.list(PeerSlice)
    wrong = PeerSliceSpec(members=(stranger.ips[0], "nonsense", "192.0.2.1 99999"))
    store.update(four.replace(spec=wrong))
    store.delete(six)
    store.create(
        PeerSlice(metadata=Metadata(name="copy", labels={GROUP_LABEL: head.name}), spec=wrong)
    )

    eventually(lambda: contents() == right)
    world.await_matrix(prober)
    world.set_policies()
    eventually(lambda: contents() == {})


def test_from_off_by_audit_to_enforce_and_back_with_live_pods(world):
    db, _, stranger = trio(world, "off")
    prober, everything = world.serve(), set(world.probes())
    world.set_policies(DB_FOR_FRIENDS)
    assert "--network-policy enforce" in warning(world, "db", "PolicyNotEnforced")
    assert world.rig.store.list(PeerSlice) == []
    world.await_matrix(prober, everything)

    for node in (world.a, world.b):
        world.restart(node, "audit")

    def is_logged():
        world.await_matrix(prober, everything, timeout=0)
        lines = [line for line in world.a.log().splitlines() if "would deny" in line]
        words = f'"source": "{stranger.ips[0]}"', '"protocol": "TCP", "port": 81', '"pod": "x/db"'
        return [line for line in lines if all(word in line for word in words)]

    eventually(is_logged)
    series = prometheus.series_of(prometheus.get(world.a.host, METRICS_PORT, "/metrics"))
    for direction in ("ingress", "egress"):
        assert series[f'podnic_policy_denied_packets_total{{direction="{direction}",mode="audit"}}']

    for node in (world.a, world.b):
        world.restart(node, "enforce")
    world.await_matrix(prober)

    world.restart(world.a, "off")
    world.await_matrix(prober, everything)
    assert "podnic_policy" not in db.host.nft("list tables") + world.a.host.nft("list tables")


def test_a_node_port_does_not_make_a_stranger_look_like_the_pods_own_node(world):
    db, friend, stranger = trio(world)
    node = world.host("a")
    world.set_policies(DB_FOR_FRIENDS)
    world.await_matrix(prober := world.serve())
    services.proxy(world.a.host, {}, (db.ips, 80))

    probes = [
        Probe(source, node, family, "TCP", services.NODE_PORT)
        for source in (friend, stranger, world.host("client"))
        for family in (0, 1)
    ]
    assert prober.answered(probes) == set(probes[:2])


@pytest.mark.parametrize("link", ["eth0", "side0"])
def test_a_packet_socket_does_not_get_round_egress(world, link):
    db, *_ = trio(world)
    frame = bytes.fromhex("ff" * 6 + "02" * 6 + "0800") + bytes(46)

    def is_dropped():
        with db.host.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            try:
                raw.sendto(frame, (link, 0x0806))
            except OSError:
                return True
        return False

    assert not is_dropped()
    world.set_policies(DB_FOR_FRIENDS)
    eventually(is_dropped)


def test_a_guard_holds_against_net_admin_and_other_pods_are_warned(world):
    a, b = world.start()
    admin = {"capabilities": {"add": ["NET_ADMIN"]}}
    guarded = world.pod(a, "x/guarded", "guarded", {"app": "db"}, security=admin)
    world.pod(a, "x/exposed", "macvlan", {"app": "db"}, security=admin)
    world.pod(b, "x/stranger")
    world.set_policies(DB_FOR_FRIENDS)
    world.await_matrix(prober := world.serve())
    a.kill()

    guarded.host.nft("flush ruleset")

    world.await_matrix(prober, timeout=0)
    assert "spec.guard" in warning(world, "exposed", "RulesRemovable")
    assert not world.api.items("Event", fields="involvedObject.name=guarded")


@pytest.fixture
def multi(world):
    kube.install_crds(world.rig.apiserver, [MULTI_CRD])
    yield
    kube.delete_all(world.rig.apiserver, "/apis/k8s.cni.cncf.io/v1beta1/multi-networkpolicies")


def second_interface(world, node, end, network="storage"):
    config = {"name": network, "pools": ["device"], "serviceCIDRs": []}
    added = node.add(end.host, ifname="net1", config=config, args=end.options["args"]).checked()
    return End(
        f"{end.name} net1",
        end.host,
        tuple(added.addresses),
        node.name,
        end.namespace,
        end.labels,
        {},
        True,
    )


def for_storage(name, **spec):
    return policy(
        name,
        kind="MultiNetworkPolicy",
        annotations={"k8s.v1.cni.cncf.io/policy-for": "other, storage"},
        **spec,
    )


@pytest.mark.usefixtures("multi")
def test_a_secondary_interface_follows_multi_network_policy_and_a_bad_one_denies(world):
    primaries = trio(world)
    world.rig.edit_pool("device", subnet="203.0.113.0/24", gateway=None, ranges=[])
    db, friend, stranger = (
        second_interface(world, node, end)
        for node, end in zip((world.a, world.b, world.b), primaries, strict=True)
    )
    probes = [
        Probe(source, to, 0, "TCP", 80)
        for source, to in ((friend, db), (stranger, db), (db, friend))
    ]
    on_eth0 = Probe(primaries[2], primaries[0], 0, "TCP", 80)

    with Prober([db, friend, primaries[0]], [80]) as prober:

        def open_are(*wanted):
            eventually(lambda: prober.answered([*probes, on_eth0]) == set(wanted))

        world.set_policies(DB_FOR_FRIENDS)
        open_are(*probes)
        world.set_policies(
            for_storage("db", podSelector=labelled(app="db"), ingress=[{"from": FRIENDS}])
        )
        open_are(probes[0], probes[2], on_eth0)

        bad = [{"from": FRIENDS}, {"from": [{"ipBlock": {"cidr": '0.0.0.0/0 } accept; "'}}]}]
        world.set_policies(for_storage("db", podSelector=labelled(app="db"), ingress=bad))
        open_are(probes[2], on_eth0)
        assert "spec.ingress[1].from[0].ipBlock.cidr" in warning(world, "db", "PolicyNotLoaded")
