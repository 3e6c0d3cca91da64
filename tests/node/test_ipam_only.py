"""podnic as the IPAM of the stock plugins."""

import pytest

from podnic.lab.sampler import Sampler
from podnic_cni.install import install
from tests.support.node.site import named
from tests.support.objects import pool, span
from tests.support.tools import CNI_PLUGINS
from tests.support.waiting import eventually

LINKS = {
    "macvlan": {"master": "eth0"},
    "bridge": {"bridge": "br0"},
    "host-device": {"device": "nic0"},
    "ipvlan": {"master": "eth0"},
}


def under(plugin, node, ipam=None, **options):
    """The options of a call to a stock plugin that has podnic as its IPAM."""
    section = {"type": "podnic", "socket": str(node.socket), **(ipam or {})}
    config = {"cniVersion": "1.0.0", "type": plugin, "socket": None, "ipam": section}
    config |= LINKS[plugin]
    return {**options, "plugin": CNI_PLUGINS / plugin, "config": config | options.get("config", {})}


def await_answers(site, addresses, name):
    assert len(addresses) == 2
    eventually(lambda: all(site.who_answers(each, 0.2) == name for each in addresses))


@pytest.fixture(scope="module")
def bridges(shared_site):
    # Without an announcement, the router would keep to the old MAC for longer than a test waits.
    patience = {f"ipv{each}/neigh/eth0/delay_first_probe_time": 600 for each in (4, 6)}
    shared_site.fabric.router.write_sysctls(patience)
    for node in shared_site.nodes:
        node.host.ip("link add br0 up type bridge", "link set nic1 up master br0")


@pytest.mark.usefixtures("bridges")
@pytest.mark.parametrize("plugin", LINKS)
def test_a_claim_moves_between_nodes(lan, plugin):
    a, b = lan.nodes
    if plugin == "ipvlan":
        made = a.host.run("ip", "link", "add", "v", "link", "eth0", "type", "ipvlan", check=False)
        if made.returncode:
            pytest.skip("this kernel has no ipvlan")
        a.host.ip("link del v")
    lan.network(ipv6=True)
    old, new = lan.pod("old"), lan.pod("new")
    with Sampler(lan.fabric.sandboxes) as sampler:
        first = a.add(old, **under(plugin, a, **named("db"))).checked()
        await_answers(lan, first.addresses, "old")
        a.check(old, first, **under(plugin, a)).checked()
        adding = b.begin("ADD", new, **under(plugin, b, **named("db")))
        lan.await_waiting(b)
        a.delete(old, **under(plugin, a)).checked()
        assert adding.wait().checked().addresses == first.addresses
    assert sampler.duplicates == set()
    await_answers(lan, first.addresses, "new")
    b.delete(new, **under(plugin, b)).checked()
    assert lan.claim().status.phase == "Retained"


def test_del_takes_the_address_out_before_it_is_released(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    options = under("macvlan", a, args={"IP": "192.0.2.77"})
    assert a.add(pod, **options).checked().addresses == ["192.0.2.77"]
    a.delete(pod, **options | {"plugin": None}).checked()
    assert (pod.link_names(), pod.addresses(), lan.allocated()) == (["eth0", "lo"], set(), [])


def test_the_result_has_no_interfaces_and_gc_and_status_work(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    direct = under("macvlan", a, config={"cniVersion": "1.1.0"}) | {"plugin": None}
    result = a.add(pod, **direct).checked().output
    assert ("interfaces" in result, set(result["ips"][0])) == (False, {"address", "gateway"})
    a.status(**direct).checked()
    a.gc(**direct).checked()
    assert lan.allocated() == []


def test_nv_ipam_s_configs_keep_working(lan):
    lan.network(default=False, exclusions=span(60, 69))
    lan.apply(pool("net-a", ranges=span(200, 200)))
    a = lan.nodes[0]
    install(a.bin_dir, "nv-ipam")

    def add(ipam, **config):
        section = {"type": "nv-ipam", "logLevel": "debug", "daemonCallTimeoutSeconds": 5, **ipam}
        return a.add(lan.pod(), **under("macvlan", a, section, config={"name": "net-a", **config}))

    assert add({}).addresses == ["192.0.2.200"]
    static = {"args": {"cni": {"ips": ["192.0.2.61"]}}}
    assert add({"poolName": "blue"}, **static).addresses == ["192.0.2.61"]
    preferred = {"runtimeConfig": {"ips": ["192.0.2.62/24"]}, **static}
    assert add({"poolName": "blue"}, **preferred).addresses == ["192.0.2.62"]
    assert add({}, args={"cni": {"poolNames": ["blue"]}}).ok
    forced = {"forcePoolName": True}
    assert add(forced | {"poolName": "net-a"}, args={"cni": {"poolNames": ["blue"]}}).ok
    assert add(forced | {"poolName": "blue"}).ok
    assert 'no pool is named; set "poolName"' in add(forced).message
    assert "cidrpool" in add({"poolType": "cidrpool"}).message


def test_a_claim_shows_a_mac_only_while_its_link_gets_it(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    options = under("macvlan", a, **named("db"))
    a.add(pod, **options).checked()
    assert lan.claim().status.mac == ""
    a.delete(pod, **options).checked()

    assert a.add(pod, **named("db")).checked().mac == lan.claim().status.mac


@pytest.mark.parametrize("pools", [{}, {"pools": ["blue"]}], ids=["found", "named"])
def test_whereabouts_keys_narrow_the_pool(lan, pools):
    lan.network(default=False)
    a = lan.nodes[0]
    keys = {"range": "192.0.2.0/24", "range_start": "192.0.2.60", "range_end": "192.0.2.65"}

    def add(**more):
        ipam = {**keys, "exclude": ["192.0.2.60/30"], **pools, **more}
        return a.add(lan.pod(), **under("macvlan", a, ipam))

    assert {add().checked().addresses[0] for _ in range(2)} == {"192.0.2.64", "192.0.2.65"}
    assert "is full" in add().message
    assert add(range="192.0.2.70-192.0.2.70/24").addresses == ["192.0.2.70"]
    assert "allow no address" in add(range_end="192.0.2.63").message
    assert '"range"' in add(range="198.51.100.0/24").message
    assert '"exclude": ' in add(exclude=["all"]).message
    assert "spec.routes" in add(range_end="", routes=[{"dst": "10.0.0.0/8"}]).message
