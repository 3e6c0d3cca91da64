"""A pool's routes carry packets, whatever else the sandbox has."""

import pytest

from podnic.lab import traffic
from podnic.lab.fabric import CLIENT_V4, CLIENT_V6, GATEWAY_V4, GATEWAY_V6, SUBNET_V6
from tests.support.objects import pool

CLIENTS = (CLIENT_V4, CLIENT_V6)
DEFAULTS = ("0.0.0.0/0", "::/0")
CLIENT_SUBNETS = ("198.51.100.0/24", "2001:db8:1::/64")
NET1 = {"ifname": "net1", "config": {"name": "second", "pools": ["red", "red6"]}}


@pytest.fixture(scope="module", autouse=True)
def servers(shared_site):
    traffic.serve(shared_site.fabric.client)
    traffic.serve(shared_site.fabric.neighbour)


def set_routes(lan, destinations, name="blue"):
    for suffix, dst in zip(("", "6"), destinations, strict=True):
        lan.edit_pool(name + suffix, routes=[{"dst": dst}])


def two_networks(lan, destinations=None):
    lan.network(ipv6=True)
    for name, subnet, gateway, first, last in (
        ("red", "192.0.2.0/24", GATEWAY_V4, "192.0.2.200", "192.0.2.220"),
        ("red6", SUBNET_V6, GATEWAY_V6, "2001:db8::200", "2001:db8::220"),
    ):
        ranges = [{"startIP": first, "endIP": last}]
        routes = [{"dst": destinations[":" in subnet]}] if destinations else []
        lan.apply(pool(name, subnet=subnet, gateway=gateway, ranges=ranges, routes=routes))


def sources(pod, targets=CLIENTS):
    """The addresses that the targets see. Several flows show a route that is shared."""
    replies = [traffic.ask(pod, target) for target in targets for _ in range(8)]
    assert all(replies)
    return {reply.client for reply in replies}


@pytest.mark.parametrize("destinations", [DEFAULTS, CLIENT_SUBNETS])
@pytest.mark.parametrize("net1_first", [False, True])
def test_a_route_on_net1_stands_behind_the_same_route_on_eth0(lan, destinations, net1_first):
    two_networks(lan, destinations)
    set_routes(lan, destinations)
    a, pod = lan.nodes[0], lan.pod()
    if net1_first:
        net1 = a.add(pod, **NET1).checked()
        assert sources(pod) == set(net1.addresses)
    eth0 = a.add(pod).checked()
    if not net1_first:
        net1 = a.add(pod, **NET1).checked()

    assert sources(pod) == set(eth0.addresses)
    a.check(pod, eth0).checked()
    a.check(pod, net1, **NET1).checked()
    a.delete(pod).checked()
    assert sources(pod) == set(net1.addresses)


def test_a_gateway_alone_gives_net1_no_default_route(lan):
    two_networks(lan)
    pod = lan.pod()
    assert "routes" not in lan.nodes[0].add(pod, **NET1).checked().output
    assert pod.show("route show default") == []


@pytest.mark.parametrize("destinations", [DEFAULTS, CLIENT_SUBNETS])
@pytest.mark.parametrize(
    "sysctl",
    ["all/rp_filter=1", "default/rp_filter=1", "all/arp_filter=1", "all/arp_ignore=8"],
)
def test_both_interfaces_answer_whatever_the_sandbox_filters(lan, destinations, sysctl):
    two_networks(lan, destinations)
    a, pod = lan.nodes[0], lan.pod()
    name, value = sysctl.split("=")
    pod.write_sysctls({f"ipv4/conf/{name}": int(value)})
    eth0, net1 = a.add(pod).checked(), a.add(pod, **NET1).checked()
    lan.fabric.router.ip("neigh flush all")

    assert {lan.who_answers(each) for each in eth0.addresses + net1.addresses} == {"pod"}
    assert sources(pod) == set((eth0 if destinations == DEFAULTS else net1).addresses)
    a.check(pod, eth0).checked()
    a.check(pod, net1, **NET1).checked()


@pytest.mark.parametrize("name", ["all/disable_ipv6", "default/addr_gen_mode", "all/accept_dad"])
def test_ipv6_works_whatever_the_sandbox_says_of_it(lan, name):
    lan.network(ipv6=True)
    pod = lan.pod()
    pod.write_sysctls({f"ipv6/conf/{name}": 1})
    added = lan.nodes[0].add(pod).checked()
    assert sources(pod) == sources(pod, added.addresses) == set(added.addresses)
    lan.nodes[0].check(pod, added).checked()


def test_a_route_wins_a_tie_with_the_service_path(lan):
    lan.network(ipv6=True)
    set_routes(lan, CLIENT_SUBNETS)
    pod, options = lan.pod(), {"config": {"serviceCIDRs": CLIENT_SUBNETS}}
    added = lan.nodes[0].add(pod, **options).checked()
    assert sources(pod) == set(added.addresses)  # The node would have put its own address.
    lan.nodes[0].check(pod, added, **options).checked()


def test_a_route_inside_the_subnet_goes_by_its_gateway(lan):
    lan.network(ipv6=True)
    set_routes(lan, ("192.0.2.0/30", "2001:db8::/126"))
    pod, neighbour = lan.pod(), lan.fabric.neighbour
    added = lan.nodes[0].add(pod).checked()
    for target, gateway in ((neighbour.ipv4, GATEWAY_V4), (neighbour.ipv6, GATEWAY_V6)):
        assert pod.show(f"route get {target}")[0]["gateway"] == gateway
    assert sources(pod, (neighbour.ipv4, neighbour.ipv6)) == set(added.addresses)


def test_a_route_without_any_gateway_is_on_the_link(lan):
    lan.network(gateway=None, routes=[{"dst": "203.0.113.0/24"}])
    lan.fabric.neighbour.ip("address replace 203.0.113.2/24 dev eth0")
    pod = lan.pod()
    added = lan.nodes[0].add(pod).checked()
    assert sources(pod, ["203.0.113.2"]) == set(added.addresses)


def test_a_multicast_route_does_not_go_by_the_gateway(lan):
    lan.network(routes=[{"dst": "224.0.0.0/4"}])
    pod = lan.pod()
    lan.nodes[0].add(pod).checked()
    assert traffic.ask(pod, CLIENT_V4)
    assert "gateway" not in pod.show("route get 239.1.1.1")[0]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"routes": [{"dst": "10.0.0.0/8"}, {"dst": "10.0.0.0/8", "gw": "192.0.2.2"}]}, "[1].dst"),
        ({"routes": [{"dst": "192.0.2.0/24", "gw": "192.0.2.2"}]}, "routes[0].gw"),
        ({"routes": [{"dst": "10.0.0.0/8", "gw": "192.0.2.255"}]}, "routes[0].gw"),
        ({"routes": [{"dst": "127.0.0.0/8"}]}, "routes[0].dst"),
        ({"subnet": SUBNET_V6, "gateway": None, "routes": [{"dst": "ff05::/16"}]}, "routes[0].dst"),
    ],
)
def test_a_route_that_could_carry_nothing_is_refused(spec, field):
    (problem,) = pool(**{"gateway": GATEWAY_V4, **spec}).problems()
    assert field in str(problem)
