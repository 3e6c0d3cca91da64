"""What `problems` finds in each kind, and what it lets pass."""

import pytest

from tests.support.objects import claim, pool, span, vxnet

SIX = "2001:db8::/64"


def expression(operator, *values):
    return {"matchExpressions": [{"key": "k", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    "item",
    [
        vxnet(device={"match": {"name": "ens1f0v*"}, "keepMAC": True}),
        vxnet(qingcloud={"id": "vxnet-abc123"}),
        pool(gateway="192.0.2.1", ranges=span(5, 5), exclusions=span(60, 69), retain="1d12h"),
        pool(subnet=SIX, gateway="fe80::1", routes=[{"dst": "::/0"}]),
        pool(subnet="192.0.2.0/31"),
        pool(namespaceSelector={}, nodeSelector={"nodeSelectorTerms": [expression("Gt", "-1")]}),
        claim("web-0.podnic.eth0", ips=["192.0.2.7/24", "2001:db8::7"], mac="02-00-00-AB-00-01"),
    ],
)
def test_valid_objects(item):
    assert item.problems() == []


@pytest.mark.parametrize(
    ("item", "field", "fix"),
    [
        (vxnet("x" * 64), "metadata.name", "at most 63"),
        (vxnet(macvlan=None), "spec", "exactly one"),
        (vxnet(macvlan={"parent": "a"}, qingcloud={"id": "b"}), "spec", "exactly one"),
        (vxnet(macvlan={"parent": "sixteen-letters-"}), "spec.macvlan.parent", "1 to 15 bytes"),
        (vxnet(macvlan={"parent": "eth%d"}), "spec.macvlan.parent", "without"),
        (vxnet(device={"match": {}}), "spec.device.match", "set name"),
        (
            vxnet(nodeSelector={"nodeSelectorTerms": []}),
            "spec.nodeSelector.nodeSelectorTerms",
            "add",
        ),
        (pool(subnet="192.0.2.0"), "spec.subnet", "write one like"),
        (pool(subnet="192.0.2.5/24"), "spec.subnet", "write 192.0.2.0/24"),
        (pool(subnet="224.0.0.0/24"), "spec.subnet", "not a unicast"),
        (pool(gateway="192.0.3.1"), "spec.gateway", "outside 192.0.2.0/24"),
        (pool(gateway="fe80::1"), "spec.gateway", "outside"),
        (pool(gateway="192.0.2.010"), "spec.gateway", "not an IP address"),
        (pool(subnet=SIX, gateway="fe80::1%eth0"), "spec.gateway", "not an IP address"),
        (pool(ranges=span(10, 9)), "spec.ranges[0]", "swap"),
        (pool(ranges=span(1, 256)), "spec.ranges[0].endIP", "not an IP address"),
        (pool(ranges=span(5, 9), exclusions=span(1, 20)), "spec.exclusions", "no address is left"),
        (pool(routes=[{"dst": SIX}]), "spec.routes[0].dst", "not IPv4"),
        (pool(routes=[{"dst": "10.0.0.0/8", "gw": "10.0.0.1"}]), "spec.routes[0].gw", "outside"),
        (pool(retain="0m"), "spec.retain", "such as 30m"),
        (pool(namespaces=["Shop"]), "spec.namespaces[0]", "lower-case"),
        (
            pool(namespaceSelector=expression("In")),
            "spec.namespaceSelector.matchExpressions[0].values",
            "at least one",
        ),
        (claim("db\n"), "metadata.name", "not a valid name"),
        (claim(namespace=""), "metadata.namespace", "not a valid name"),
        (claim(ips=["192.0.2.7/33"]), "spec.ips[0]", "write 192.0.2.7"),
        (claim(mac="02:00:00:00:00"), "spec.mac", "not a MAC"),
        (claim(mac="ff:ff:ff:ff:ff:ff"), "spec.mac", "start it with 02"),
        (claim(pools=["a,b"]), "spec.pools[0]", "not a valid name"),
    ],
)
def test_a_problem_names_its_field_and_fix(item, field, fix):
    [problem] = item.problems()
    assert problem.field == field
    assert fix in problem.message


def test_text_gets_its_one_spelling():
    spec = claim(ips=[" 2001:DB8:0::07/64"], mac="02-00-00-AB-00-01", retain="Always").spec
    assert (spec.ips, spec.mac, spec.retain) == (("2001:db8::7",), "02:00:00:ab:00:01", "always")
    assert pool(subnet="192.0.2.0/255.255.255.0").spec.subnet == "192.0.2.0/24"


def test_keys_of_a_newer_version_survive_an_edit():
    edited = pool(fromTheFuture={"a": 1}).with_spec(paused=True)
    assert edited.to_wire()["spec"]["fromTheFuture"] == {"a": 1}
