"""`hostPort`, as the runtime passes it."""

import pytest

from podnic.lab import traffic
from tests.support.node.datapath import CLIENT, answers, from_each, state_of
from tests.support.waiting import eventually


def mapped(port, **more):
    """With containerd's capitals."""
    ends = {"HostPort": port, "ContainerPort": traffic.PORT, "HostIP": "", **more}
    return {"runtimeConfig": {"portMappings": [{**ends, "Protocol": p} for p in ("tcp", "udp")]}}


@pytest.mark.parametrize("kind", ["macvlan", "device", "guarded"])
@pytest.mark.parametrize("source", ["node", "pod"])
def test_the_port_leads_to_the_pod_from_everywhere_until_del(datapath, kind, source):
    a, _ = datapath.start(f"--service-source={source}")
    client, near = datapath.fabric.client, datapath.run(a, "near")
    before = state_of(a.host)

    web = datapath.run(a, "web", kind, **mapped(80))

    assert answers(client, a.ips, port=80) == from_each("web", CLIENT)
    assert answers(near, a.ips, port=80) == from_each("web", near.ips)
    assert answers(a.host, a.ips, port=80) == from_each("web", a.ips)
    assert answers(web, a.ips, port=80) == from_each("web", a.ips)
    assert answers(client, near.ips) == from_each("near", CLIENT)
    a.delete(web, **web.options).checked()
    eventually(lambda: state_of(a.host) == before)


def test_a_host_ip_narrows_it_and_a_flush_is_repaired(datapath):
    a, _ = datapath.start()
    a.host.ip("address add 192.0.2.20/24 dev eth0")
    datapath.run(a, "web", **mapped(80, HostIP="192.0.2.20"))

    a.host.nft("flush ruleset")

    eventually(lambda: traffic.ask(datapath.fabric.client, "192.0.2.20", 80, timeout=0.2))
    assert answers(datapath.fabric.client, a.ips, port=80) == [None, None]


def test_a_udp_client_that_asked_too_early_is_not_stuck(datapath):
    a, _ = datapath.start()
    datapath.run(a, "other")
    ask = {"address": a.ips[0], "port": 80, "source": (CLIENT[0], 4000)}
    traffic.serve(a.host, 80)
    assert traffic.ask(datapath.fabric.client, **ask).name == "a"

    datapath.run(a, "web", **mapped(80))

    assert traffic.ask(datapath.fabric.client, **ask).name == "web"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (mapped(80, HostIP="127.0.0.1"), "cannot leave the node"),
        (mapped(80, HostIP="node"), "hostIP of hostPort 80"),
        (mapped(70000), "runtimeConfig.portMappings.0.hostPort"),
        ({**mapped(80), "serviceCIDRs": []}, "needs the service path"),
    ],
)
def test_a_port_that_cannot_work_is_refused(lan, config, words):
    lan.network()

    refused = lan.nodes[0].add(lan.pod(), config={"serviceCIDRs": ["10.96.0.0/16"], **config})

    assert (refused.code, words in refused.message) == (7, True), refused.message
    assert lan.allocated() == []
