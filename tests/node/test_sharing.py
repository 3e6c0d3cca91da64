"""podnic shares a pod with chained plugins and other interfaces, and a node with a runtime."""

import json

import pytest

from podnic.lab import traffic
from podnic.lab.fabric import CLIENT_V4, GATEWAY_V4, GATEWAY_V6, SUBNET_V6
from tests.support.node import services
from tests.support.node.site import inspect
from tests.support.objects import pool, span
from tests.support.pages import page
from tests.support.tools import CNI_PLUGINS
from tests.support.waiting import eventually

NET1 = {"ifname": "net1", "config": {"name": "second", "pools": ["red", "red6"]}}
FAR = "203.0.113.0/24"


def second_network(lan, **spec):
    six = [{"startIP": "2001:db8::200", "endIP": "2001:db8::220"}]
    lan.apply(
        pool("red", gateway=GATEWAY_V4, ranges=span(200, 220), **spec),
        pool("red6", subnet=SUBNET_V6, gateway=GATEWAY_V6, ranges=six, **spec),
    )


def complaints(node):
    return [each.message for each in inspect(node, "Diagnose").findings if each.level != "ok"]


def mac_seen_by(router, address):
    (entry,) = router.show(f"neigh show {address}")
    return entry["lladdr"]


@pytest.mark.parametrize("guard", [False, True])
def test_on_one_wire_each_address_has_its_own_mac_and_its_own_way_back(lan, guard):
    lan.network(ipv6=True)
    second_network(lan, guard=guard)
    a, pod, router = lan.nodes[0], lan.pod(), lan.fabric.router
    added = {"eth0": a.add(pod).checked(), "net1": a.add(pod, **NET1).checked()}

    for name, other in (("eth0", "net1"), ("net1", "eth0")):
        pod.nft(f"""table inet t; flush table inet t
            table inet t {{ chain out {{ type filter hook output priority 0
            oifname {other} meta l4proto tcp drop; }}; }}""")
        for address in added[name].addresses:
            router.ip("neigh flush all")
            for asker in (router, lan.fabric.client):
                assert traffic.ask(asker, address, tcp=True).name == "pod"
            assert mac_seen_by(router, address) == added[name].mac
    a.check(pod, added["eth0"]).checked()
    a.check(pod, added["net1"], **NET1).checked()

    a.delete(pod, **NET1).checked()
    assert [len(pod.show(f"-{version} rule")) for version in (4, 6)] == [3, 2]


def test_a_later_plugins_route_also_carries_a_secondary_interfaces_replies(lan):
    lan.network(ipv6=True)
    second_network(lan)
    a, pod = lan.nodes[0], lan.pod()
    a.add(pod).checked()
    own = a.add(pod, **NET1).checked().addresses[0]
    pod.ip("route replace default via 192.0.2.254 dev net1")
    eventually(lambda: pod.show(f"route get {CLIENT_V4} from {own}")[0]["gateway"] == "192.0.2.254")


def test_an_overlays_pod_keeps_its_way_to_the_node_and_gets_it_back(lan):
    lan.network()
    second_network(lan)
    a, pod = lan.nodes[0], lan.pod()
    ranges = [[{"subnet": "10.244.0.0/24"}], [{"subnet": "fd00:244::/64"}]]
    ipam = {"type": "host-local", "ranges": ranges, "dataDir": str(a.directory / "leases")}
    ipam["routes"] = [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]
    overlay = {
        "plugin": CNI_PLUGINS / "ptp",
        "env": {"CNI_PATH": str(CNI_PLUGINS)},
        "config": {"cniVersion": "1.0.0", "type": "ptp", "ipam": ipam},
    }
    eth0 = a.add(pod, **overlay).checked()
    before = pod.show("-4 route show table all")
    net1 = a.add(pod, **NET1).checked()

    with traffic.serve(a.host):
        for own, of_node in zip(eth0.addresses, (a.host.ipv4, a.host.ipv6), strict=True):
            assert eventually(lambda to=of_node: traffic.ask(pod, to, tcp=True)).client == own
            assert traffic.ask(a.host, own, tcp=True, source=(of_node, 0)).name == "pod"
    assert {lan.who_answers(each) for each in net1.addresses} == {"pod"}
    pod.ip(f"route del {a.host.ipv4}")
    assert "out of date" in complaints(a)[0]
    a.check(pod, net1, **NET1).checked()

    a.delete(pod, **NET1).checked()
    assert pod.show("-4 route show table all") == before
    a.delete(pod, **overlay).checked()


@pytest.mark.parametrize("source", ["node", "pod"])
def test_services_answer_after_sbr_with_no_check(lan, source):
    lan.network(ipv6=True)
    (a, b), pod, backend = lan.nodes, lan.pod(), lan.pod("backend")
    config = {**services.CONFIG, "serviceSource": source}
    services.proxy(a.host, {1: b.add(backend).checked().addresses})
    added = a.add(pod, config=config).checked()
    result = added.output | {"cniVersion": "1.0.0"}
    sbr = {"cniVersion": "1.0.0", "type": "sbr", "prevResult": result}

    a.add(pod, plugin=CNI_PLUGINS / "sbr", config=sbr).checked()

    for cluster_ip in services.cluster_ips(1):
        reply = eventually(lambda to=cluster_ip: traffic.ask(pod, to, tcp=True, timeout=0.3), 5)
        assert reply.name == "backend"
    assert {lan.who_answers(each) for each in added.addresses} == {"pod"}
    assert traffic.ask(pod, added.addresses[0], tcp=True).name == "pod"
    a.check(pod, added, config=config).checked()


def test_check_and_doctor_miss_only_what_the_result_lists(lan):
    lan.network(ipv6=True)
    lan.edit_pool(routes=[{"dst": FAR}])
    a, pod = lan.nodes[0], lan.pod()
    added = a.add(pod).checked()
    pod.ip(f"route del {FAR}", "route del default", f"address del {added.addresses[1]}/64 dev eth0")
    assert FAR in a.check(pod, added).message
    assert complaints(a)

    result = added.output | {"routes": [], "ips": added.output["ips"][:1]}
    a.call("CHECK", pod, config={"prevResult": result}).checked()

    assert complaints(a) == []


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_a_lease_brings_back_the_routes_that_the_pod_had_and_no_others(rig, is_cut_short):
    rig.network(leaseSeconds=5, routes=[{"dst": FAR}])
    a, pod = rig.start("a"), rig.pod()
    added = a.add(pod).checked()
    pod.ip("route del default", f"route add {CLIENT_V4} via {GATEWAY_V4} table 100")

    def shown():
        found = pod.show("-4 route show table all type unicast")
        return sorted((each["dst"], each.get("table", "")) for each in found)

    def lifetime():
        return pod.show("-4 address show eth0")[0]["addr_info"][0]["valid_life_time"]

    left = shown()
    for _ in range(2):
        eventually(lambda: lifetime() <= 3)
        eventually(lambda: lifetime() > 3)
    assert shown() == left

    a.kill()
    eventually(lambda: not pod.addresses())
    if is_cut_short:  # As by a daemon that died between the address and its routes.
        pod.ip(f"address add {added.addresses[0]}/24 dev eth0")
    a.start()
    eventually(lambda: shown() == left)


def test_a_null_list_frees_only_what_is_dead(lan):
    lan.network()
    a, live, dead = lan.nodes[0], lan.pod("live"), lan.pod("dead")
    kept, _ = (a.add(each).checked() for each in (live, dead))
    dead.close()

    def after_gc():
        a.call("GC", config={"cni.dev/valid-attachments": None}).checked()
        return lan.allocated()

    eventually(lambda: after_gc() == kept.addresses)
    assert lan.who_answers(kept.addresses[0]) == "live"


def test_doctor_finds_a_rule_that_swallows_services_and_the_guide_removes_it(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    a.add(pod, config=services.CONFIG).checked()
    assert complaints(a) == []
    a.host.ip(
        "link add br_260 up type bridge",
        "route add default dev br_260 table 260",
        "rule add pref 1536 from 192.0.2.0/24 lookup 260",
    )
    assert "out of br_260, and not eth0" in json.dumps(complaints(a))

    (script,) = page("migrate-hostnic.md").scripts("Clean a node")
    a.host.run("sh", "-ec", script)

    assert (complaints(a), a.host.link("br_260")) == ([], None)
