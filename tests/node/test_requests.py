"""What a call asks for is honoured or refused, by whichever way it arrives."""

import pytest

from podnic.lab.fabric import GATEWAY_V4
from tests.support.node.site import named
from tests.support.objects import pool, span

ANNOTATIONS = "io.kubernetes.cri.pod-annotations"
WAYS = {
    "capability": lambda key, value: {"config": {"runtimeConfig": {key: value}}},
    "args.cni": lambda key, value: {"config": {"args": {"cni": {key: value}}}},
    "CNI_ARGS": lambda key, value: {
        "args": {"IP": ",".join(value)} if key == "ips" else {key.upper(): value}
    },
}
LINK_WAYS = WAYS | {"config key": lambda key, value: {"config": {key: value}}}


def annotated(annotations, **options):
    return {"config": {"runtimeConfig": {ANNOTATIONS: annotations}}, **options}


def refusal(lan, **options):
    pod, before = lan.fabric.add_sandbox(), lan.allocated()
    refused = lan.nodes[0].add(pod, **options)
    assert (refused.code, pod.link_names(), lan.allocated()) == (7, ["lo"], before)
    return refused.message


@pytest.mark.parametrize("way", WAYS)
def test_addresses_that_cannot_be_given_as_asked_are_refused(lan, way):
    lan.network(ipv6=True)
    for ips, words in (
        (["192.0.2.65/24", "192.0.2.66/24"], "one address of each family"),
        (["192.0.2.65", "2001:db8::1065/64", "2001:db8::1066"], "one address of each family"),
        (["192.0.2.65/25"], "write 192.0.2.65/24"),
        (["192.0.2.65/24", "2001:db8::1065/128"], "write 2001:db8::1065/64"),
    ):
        message = refusal(lan, **WAYS[way]("ips", ips))
        assert way in message
        assert words in message
    assert "two prefix" in refusal(lan, **WAYS[way]("ips", ["192.0.2.65/24", "192.0.2.65/8"]))


def test_a_list_is_a_choice_in_the_annotation_and_in_ip_unless_multus_wrote_it(lan):
    lan.network()
    a, listed = lan.nodes[0], "192.0.2.65,192.0.2.66"
    multus = {"k8s.v1.cni.cncf.io/networks": "[]"}
    assert "each family" in refusal(lan, **annotated(multus, args={"IP": listed}))
    assert "write 192.0.2.65/24" in refusal(lan, **annotated({"podnic.io/ip": "192.0.2.65/16"}))
    a.add(lan.pod(), **annotated({"podnic.io/ip": "192.0.2.65/24, 192.0.2.66/24"})).checked()
    a.add(lan.pod(), args={"IP": listed}).checked()
    assert lan.allocated() == listed.split(",")


def test_a_prefix_length_chooses_among_overlapping_pools(lan):
    lan.network()
    lan.apply(pool("half", subnet="192.0.2.0/25", ranges=span(60, 69)))
    added = lan.nodes[0].add(lan.pod(), args={"IP": "192.0.2.65/25"}).checked()
    assert added.output["ips"][0]["address"] == "192.0.2.65/25"


def test_a_retained_claim_does_not_excuse_a_wrong_prefix_length(lan):
    lan.network()
    a, pod, args = lan.nodes[0], lan.pod(), named("db")["args"]
    a.add(pod, args=args | {"IP": "192.0.2.65/24"}).checked()
    a.delete(pod).checked()
    assert "write 192.0.2.65/24" in refusal(lan, args=args | {"IP": "192.0.2.65/16"})


@pytest.mark.parametrize("way", LINK_WAYS)
def test_mac_mtu_and_gateway(lan, way):
    lan.network(ipv6=True)
    ask = LINK_WAYS[way]
    for key, value in (("mac", "02:00:00:00:00:09"), ("mtu", 1400)):
        pod = lan.pod()
        lan.nodes[0].add(pod, **ask(key, value)).checked()
        assert getattr(pod.link("eth0"), key) == value
    lan.nodes[0].add(lan.pod(), **ask("gateway", GATEWAY_V4)).checked()
    assert "spec.gateway" in refusal(lan, **ask("gateway", "192.0.2.2"))
    assert "from 1280" in refusal(lan, **ask("mtu", 1000))
    assert "has MTU 1500" in refusal(lan, **ask("mtu", 9000))


def test_routes_in_the_config_must_be_the_pool_s(lan):
    lan.network()
    lan.nodes[0].add(lan.pod(), config={"ipam": {"routes": [{"dst": "0.0.0.0/0"}]}}).checked()
    assert "spec.routes" in refusal(lan, config={"routes": [{"dst": "10.0.0.0/8"}]})
