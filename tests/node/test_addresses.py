"""Which address a pod gets, through real daemons."""

from concurrent.futures import ThreadPoolExecutor

from podnic.lab.fabric import GATEWAY_V4
from podnic.lab.node import pod_args
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from tests.support.node.site import QUICK, named
from tests.support.objects import claim, pool, span, vxnet
from tests.support.waiting import eventually


def test_three_daemons_grant_a_pool_of_thirty_exactly_once(site):
    site.network(ranges=span(50, 79))
    nodes = site.start("a", "b", "c")
    pods = [site.fabric.add_sandbox() for _ in range(45)]
    calls = [nodes[number % 3].begin("ADD", pod) for number, pod in enumerate(pods)]
    outcomes = [call.wait() for call in calls]

    granted = sorted(address for pod in pods for address in pod.addresses())
    assert granted == [f"192.0.2.{number}" for number in range(50, 80)] == site.allocated()
    refusals = [outcome for outcome in outcomes if not outcome.ok]
    assert len(refusals) == 15
    assert all(each.code == 11 and "pool blue is full" in each.message for each in refusals)
    assert len(site.claims()) == 30


def test_a_hundred_failed_adds_leave_the_pool_as_it_was(lan):
    lan.apply(vxnet(macvlan={"parent": "missing0"}), pool(default=True, ranges=span(50, 54)))
    before = lan.store.list(IPPool)
    pods = [lan.fabric.add_sandbox() for _ in range(4)]
    wishes = [{}, {"PODNIC_CLAIM": "db"}, {"PODNIC_RETAIN": "always"}, {"MAC": "02:00:00:00:00:01"}]

    def fail(number):
        return [lan.nodes[number % 2].add(pods[number], args=wishes[number]) for _ in range(25)]

    with ThreadPoolExecutor(4) as threads:
        outcomes = [each for batch in threads.map(fail, range(4)) for each in batch]
    assert all("missing0" in outcome.message for outcome in outcomes)
    assert (lan.allocated(), lan.claims(), lan.store.list(IPPool)) == ([], [], before)
    assert [lan.attachments(node) for node in lan.nodes] == [[], []]


def test_a_failed_add_keeps_a_claim_that_was_there(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    added = a.add(pod, **named("db")).checked()
    a.delete(pod).checked()
    (stored,) = lan.store.list(VxNet)
    lan.store.update(stored.with_spec(mtu=9000))
    refused = a.add(pod, **named("db"))
    assert (refused.ok, "spec.mtu" in refused.message) == (False, True)
    assert (lan.claim().status.holder, lan.allocated()) == (None, added.addresses)


def test_a_retained_address_goes_to_nobody_else(lan):
    lan.network(ranges=span(50, 50))
    a, pod = lan.nodes[0], lan.pod()
    a.add(pod, **named("db")).checked()
    a.delete(pod).checked()
    assert "pool blue is full" in a.add(pod).message
    assert "taken by claim default/db" in a.add(pod, args={"IP": "192.0.2.50"}).message
    assert (
        "taken by another namespace's claim"
        in a.add(pod, args=pod_args(pod, "shop", IP="192.0.2.50")).message
    )


def test_a_full_pool_falls_back_to_the_next(lan):
    lan.apply(vxnet(), pool("one", ranges=span(50, 50)), pool("two", ranges=span(60, 60)))
    a = lan.nodes[0]
    got = [a.add(lan.pod(), config={"pools": ["one", "two"]}).addresses for _ in range(3)]
    assert got == [["192.0.2.50"], ["192.0.2.60"], []]


def test_a_vxnet_that_the_node_cannot_reach_is_skipped(lan):
    lan.apply(vxnet(), vxnet("far", macvlan={"parent": "missing0"}))
    lan.apply(pool("there", vxnet="far", ranges=span(50, 50)), pool("here", ranges=span(60, 60)))
    added = lan.nodes[0].add(lan.pod(), args={"PODNIC_POOL": "there, here"})
    assert added.checked().addresses == lan.allocated() == ["192.0.2.60"]


def test_no_node_s_own_address_is_given_out(lan):
    lan.network(ranges=span(11, 13))
    a = lan.nodes[0]
    assert [a.add(lan.pod()).addresses for _ in range(2)] == [["192.0.2.13"], []]
    assert "belongs to a node" in a.add(lan.pod(), args={"IP": "192.0.2.12"}).message


def test_the_ips_and_mac_capabilities(lan):
    lan.network(ipv6=True)
    a, pod = lan.nodes[0], lan.pod()
    wanted = {"ips": ["192.0.2.77/24", "2001:DB8::7777/64"], "mac": "02:AB:00:00:00:01"}
    a.add(pod, config={"runtimeConfig": wanted}).checked()
    assert pod.addresses() == {"192.0.2.77", "2001:db8::7777"}
    assert pod.link("eth0").mac == "02:ab:00:00:00:01"

    twin = lan.nodes[1].add(lan.pod(), config={"runtimeConfig": {"mac": wanted["mac"]}})
    assert (twin.code, "02:ab:00:00:00:01 is taken" in twin.message) == (11, True)
    a.delete(pod).checked()
    assert lan.allocated() == []


def test_a_claim_made_by_hand_decides(lan):
    lan.network()
    lan.store.create(claim(ips=["192.0.2.99"], mac="02:00:00:00:00:99"))
    added = lan.nodes[0].add(lan.pod(), **named("db")).checked()
    assert (added.addresses, added.mac) == (["192.0.2.99"], "02:00:00:00:00:99")


def test_closing_or_pausing_a_pool_stops_even_an_existing_claim(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    first = a.add(pod, **named("db")).checked()
    a.delete(pod).checked()
    lan.edit_pool(namespaces=["shop"])
    assert "closed to namespace default" in a.add(pod, **named("db")).message
    lan.edit_pool(namespaces=[], paused=True)
    assert a.add(pod, **named("db")).code == 11
    lan.edit_pool(paused=False, ranges=span(200, 210))
    assert a.add(pod, **named("db")).addresses == first.addresses


def test_routes_and_secondary_interfaces(lan):
    lan.network(routes=[{"dst": "203.0.113.0/24"}])
    lan.apply(
        pool("red", subnet="10.9.0.0/24", gateway="10.9.0.1", routes=[{"dst": "10.8.0.0/16"}])
    )
    a, pod = lan.nodes[0], lan.pod()
    services = {"serviceCIDRs": ["10.96.0.0/16"]}
    a.add(pod).checked()
    a.add(pod, ifname="net1", config={"name": "storage", "pools": ["red"], **services}).checked()
    via = {each["dst"]: (each["dev"], each.get("gateway")) for each in pod.show("route")}
    assert via == {
        "default": ("eth0", GATEWAY_V4),
        "192.0.2.0/24": ("eth0", None),
        "203.0.113.0/24": ("eth0", GATEWAY_V4),
        "10.9.0.0/24": ("net1", None),
        "10.8.0.0/16": ("net1", "10.9.0.1"),
    }
    a.delete(pod, ifname="net1").checked()
    assert pod.link_names() == ["eth0", "lo"]


def test_one_claim_cannot_serve_two_interfaces(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    added = a.add(pod, **named("db")).checked()
    assert "already on eth0" in a.add(pod, ifname="net1", **named("db")).message
    a.delete(pod, ifname="net1").checked()
    a.check(pod, added).checked()


def test_a_freed_address_is_reused_last_also_after_a_restart(site):
    site.network(ranges=span(50, 53))
    a, pod = site.start("a"), site.pod()

    def borrow():
        (address,) = a.add(pod).checked().addresses
        a.delete(pod).checked()
        return address

    order = [borrow(), borrow()]
    a.restart()
    order += [borrow() for _ in range(6)]
    assert len(set(order[:4])) == 4
    assert order[4:] == order[:4]


def test_one_host_finishes_deletions_without_a_controller(site):
    site.network()
    a, pod = site.start("a", args=QUICK), site.pod()
    a.add(pod).checked()
    for kind in (IPPool, VxNet):
        site.store.delete(site.store.list(kind)[0])
    assert "being deleted" in a.add(site.pod()).message
    assert [len(site.store.list(kind)) for kind in (IPPool, VxNet)] == [1, 1]
    a.delete(pod).checked()
    eventually(lambda: not site.store.list(VxNet))
    assert site.store.list(IPPool) == []
