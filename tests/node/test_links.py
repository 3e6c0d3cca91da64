"""Parents, gateways and MTUs, and NICs that are hard to give back. tests/vm has real cards."""

from contextlib import closing

import pytest

from podnic.controller.fencing import end_hold
from podnic.lab.fabric import GATEWAY_V4, SUBNET_V6
from podnic.model.base import find_condition
from podnic.model.objects.vxnet import VxNet
from podnic.store.urls import open_store
from tests.support.controller import edit, leading
from tests.support.node.site import QUICK, Site, inspect, named
from tests.support.objects import pool, span, vxnet
from tests.support.waiting import eventually

ADDRESS = "192.0.2.50"
SERVICES = {"config": {"serviceCIDRs": ["10.96.0.0/16"]}}


@pytest.fixture
def site(fabric, store_url, start_node):
    with closing(open_store(store_url)) as store:
        yield Site(fabric, store, start_node)


def network(site, **spec):
    site.apply(vxnet(**spec), pool(gateway=GATEWAY_V4, ranges=span(50, 50), default=True))


def restart_uplink(site, node):
    node.host.run("ip", "link", "del", "uplink", check=False)
    site.fabric.add_nics(node.host, "uplink")
    node.host.ip("link set uplink up")


def faults(node):
    found = inspect(node, "Diagnose").findings
    return [f"{each.subject}: {each.message}" for each in found if each.level == "fault"]


def test_each_node_uses_the_first_parent_that_it_has(site):
    network(site, macvlan={"parents": ["uplink", "eth0"]})
    a, b = site.start("a", "b")
    restart_uplink(site, a)
    for node, parent in ((a, "uplink"), (b, "eth0")):
        pod = site.pod(parent)
        node.add(pod).checked()
        assert pod.link("eth0").lower == node.host.link(parent).index
        assert site.who_answers(ADDRESS) == parent
        node.delete(pod).checked()


@pytest.mark.parametrize("lease", [None, 30])
def test_a_recreated_parent_gives_pods_their_link_back(site, lease):
    network(site, macvlan={"parent": "uplink"})
    site.edit_pool(leaseSeconds=lease)
    a, pod = site.start("a", args=QUICK), site.pod("web")
    restart_uplink(site, a)
    added = a.add(pod, **SERVICES).checked()
    for is_down in (False, True):
        if is_down:
            a.kill()
        restart_uplink(site, a)
        if is_down:
            a.start()
        eventually(lambda: site.who_answers(ADDRESS, 0.5) == "web")
        eventually(lambda: a.check(pod, added, **SERVICES).ok)
        assert pod.link("eth0").mac == added.mac


def test_no_link_comes_back_that_the_pod_removed_or_whose_hold_has_ended(site):
    network(site, macvlan={"parent": "uplink"})
    a, pod = site.start("a", args=QUICK), site.pod()
    restart_uplink(site, a)
    a.add(pod, **named("db")).checked()
    pod.ip("link del eth0")
    assert all("is not in the sandbox" in faults(a)[0] for _ in range(100))
    a.kill()
    restart_uplink(site, a)
    end_hold(site.store, site.claim(), "Forced")
    a.start()
    eventually(lambda: not site.attachments(a))
    assert pod.link_names() == ["lo"]


@pytest.mark.parametrize(
    ("subnet", "gateway"), [("203.0.113.8/29", GATEWAY_V4), ("2001:db8:5::/64", "2001:db8::1")]
)
def test_a_gateway_in_another_subnet(site, subnet, gateway):
    block = pool(subnet=subnet, gateway=gateway, default=True)
    assert "or set gatewayOnLink" in str(block.problems()[0])
    site.apply(vxnet(), block.with_spec(gateway_on_link=True))
    site.fabric.router.ip(f"route add {subnet} dev eth0")
    a, pod = site.start("a"), site.pod("web")
    added = a.add(pod).checked()
    assert site.who_answers(added.addresses[0]) == "web"
    a.check(pod, added).checked()


@pytest.mark.parametrize("gateway", ["2001:db8::1", "224.0.0.1", "127.0.0.1", "0.0.0.0"])
def test_even_then_it_must_be_a_host_of_the_family(gateway):
    assert pool(gateway=gateway, gatewayOnLink=True).problems()[0].field == "spec.gateway"


def test_an_mtu_too_small_for_ipv6_is_refused_by_name(site):
    site.apply(vxnet(mtu=1200), pool(subnet=SUBNET_V6, default=True))
    a = site.start("a")
    assert "spec.mtu of VxNet lan is 1200" in a.add(site.pod()).message
    edit(site.store, site.store.get(VxNet, "lan"), lambda each: each.with_spec(mtu=None))
    a.host.ip("link set eth0 mtu 1200")
    refused = a.add(site.pod())
    assert (refused.code, site.allocated()) == (7, [])
    assert "MTU 1200, and IPv6 needs 1280" in refused.message


def test_a_vxnet_shows_how_many_nodes_reach_it_and_why_none_does(site):
    network(site, macvlan={"parent": "uplink"}, mtu=1500)
    a, b = site.start("a", "b", args=QUICK)

    def status():
        found = site.store.get(VxNet, "lan").status
        return found.nodes, [each.type for each in found.conditions if each.status == "False"]

    with leading(site.store):
        eventually(lambda: status() == (0, ["Reachable"]))
        conditions = site.store.get(VxNet, "lan").status.conditions
        assert (
            "on node a, this node has no link uplink"
            in find_condition(conditions, "Reachable").message
        )
        for node in (a, b):
            restart_uplink(site, node)
        eventually(lambda: status() == (2, []))
        b.host.ip("link set uplink mtu 1400")
        eventually(lambda: status() == (1, ["MTUFits"]))


def test_a_nic_that_cannot_be_restored_frees_its_claim_and_is_tried_again(site):
    """A macvlan link stands for a card that refuses its former MTU."""
    network(site, device={"match": {"name": "card"}}, mtu=1300)
    a, pod = site.start("a", args=QUICK), site.pod()
    restart_uplink(site, a)
    a.host.ip("link add card link uplink type macvlan")
    a.add(pod).checked()
    a.host.ip("link set uplink mtu 1400")

    a.delete(pod).checked()

    assert (site.allocated(), pod.link("eth0"), pod.link("card").up) == ([], None, False)
    a.restart()
    assert any("NIC card: it stays down" in each for each in eventually(lambda: faults(a)))
    assert a.add(site.pod()).code == 11
    a.host.ip("link set uplink mtu 1500")
    eventually(lambda: not site.attachments(a))
    assert eventually(lambda: a.host.link("card")).mtu == 1500
    a.add(site.pod()).checked()


@pytest.mark.parametrize(
    ("on_node", "in_pod"),
    [
        ("link property add dev nic0 altname net1 altname lo0", "link add lo0 type bridge"),
        ("link add other type bridge", "link property add dev net1 altname other"),
        ("link add other type bridge", "link property add dev net1 altname nic0"),
    ],
)
def test_alternative_names_clash_in_neither_direction(site, on_node, in_pod):
    network(site, device={"match": {"name": "nic*"}})
    a, pod = site.start("a", nics=1), site.pod()
    a.host.ip(on_node)
    before = a.host.link("nic0").altnames
    a.add(pod, ifname="net1").checked()
    pod.ip(in_pod)
    a.delete(pod, ifname="net1").checked()
    eventually(lambda: (link := a.host.link("nic0")) and set(link.altnames) == set(before))
    assert (a.host.link("nic0").name, site.attachments(a)) == ("nic0", [])


def test_a_nic_whose_name_is_now_anothers_alternative_one_stays_in_its_match(site):
    network(site, device={"match": {"name": "nic*"}})
    a, pod = site.start("a", nics=1), site.pod()
    a.add(pod).checked()
    a.host.ip("link property add dev eth0 altname nic0")
    a.delete(pod).checked()
    eventually(lambda: a.host.link("podnic-nic0"))
    a.restart()
    a.add(site.pod("next")).checked()
    assert site.who_answers(ADDRESS) == "next"
