"""The CNI specification, through the real shim."""

import json
import os

import pytest

from podnic.lab.fabric import GATEWAY_V4, GATEWAY_V6
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from tests.support.tools import CNI_PLUGINS, tool


@pytest.mark.parametrize("version", ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"])
def test_the_result_is_in_the_caller_s_version(lan, version):
    lan.network(ipv6=True)
    a, pod = lan.nodes[0], lan.pod()
    config = {"cniVersion": version, "dns": {"nameservers": ["192.0.2.2"]}}
    added = a.add(pod, config=config, args={"IP": "192.0.2.50,2001:db8::1050"}).checked()

    old = version < "1.0.0"
    interface = {"name": "eth0", "mac": pod.link("eth0").mac, "sandbox": pod.path}
    ips = [("4", "192.0.2.50/24", GATEWAY_V4), ("6", "2001:db8::1050/64", GATEWAY_V6)]
    assert added.output == {
        "cniVersion": version,
        "interfaces": [{**interface, **({"mtu": 1500} if version == "1.1.0" else {})}],
        "ips": [
            {"address": address, "gateway": gateway, "interface": 0}
            | ({"version": v} if old else {})
            for v, address, gateway in ips
        ],
        "routes": [{"dst": "0.0.0.0/0", "gw": GATEWAY_V4}, {"dst": "::/0", "gw": GATEWAY_V6}],
        "dns": config["dns"],
    }
    assert a.check(pod, added, config=config).code == (1 if version < "0.4.0" else 0)
    assert a.status(config=config).code == (1 if version < "1.1.0" else 0)
    assert a.delete(pod, config=config).checked().output == {}


def test_an_earlier_plugin_s_result_is_extended(lan):
    lan.network()
    earlier = {
        "cniVersion": "1.1.0",
        "interfaces": [{"name": "other", "socketPath": "/run/x"}],
        "ips": [{"address": "10.0.0.5/8", "interface": 0}],
        "routes": [{"dst": "10.1.0.0/16", "priority": 5}],
        "dns": {"domain": "example"},
    }
    result = lan.nodes[0].add(lan.pod(), config={"prevResult": earlier}).checked().output
    for key in ("interfaces", "ips", "routes"):
        assert (result[key][:1], len(result[key])) == (earlier[key], 2)
    assert (result["ips"][1]["interface"], result["dns"]) == (1, earlier["dns"])


BAD_CALLS = {
    "old version": ({"config": {"cniVersion": "0.2.0"}}, 1, "cniVersion"),
    "new version": ({"config": {"cniVersion": "9.0.0"}}, 1, "cniVersion"),
    "another IPAM": ({"config": {"ipam": {"type": "host-local"}}}, 2, "ipam.type"),
    "misspelt key": ({"config": {"pool": "blue"}}, 2, 'write "pools"'),
    "no container id": ({"env": {"CNI_CONTAINERID": ""}}, 4, "CNI_CONTAINERID"),
    "odd container id": ({"env": {"CNI_CONTAINERID": "../x"}}, 4, "CNI_CONTAINERID"),
    "no namespace": ({"env": {"CNI_NETNS": ""}}, 4, "CNI_NETNS"),
    "long interface name": ({"ifname": "a" * 16}, 4, "CNI_IFNAME"),
    "taken interface name": ({"ifname": "lo"}, 4, "already exists"),
    "argument without value": ({"env": {"CNI_ARGS": "IP"}}, 4, "CNI_ARGS"),
    "unknown argument": ({"env": {"CNI_ARGS": "COLOUR=red"}}, 4, "IgnoreUnknown"),
    "misspelt argument": ({"args": {"PODNIC_POOLS": "blue"}}, 4, "write PODNIC_POOL"),
    "odd pod namespace": ({"args": {"K8S_POD_NAMESPACE": "A/B"}}, 4, "K8S_POD_NAMESPACE"),
    "not JSON": ({"stdin": b"{"}, 6, "JSON"),
    "no name": ({"config": {"name": None}}, 7, '"name"'),
    "pools as text": ({"config": {"pools": "blue"}}, 7, '"pools"'),
    "bad CIDR": ({"config": {"serviceCIDRs": ["10.96.0.1/16"]}}, 7, "10.96.0.0/16"),
    "bad prevResult": ({"config": {"prevResult": {"ips": 5}}}, 7, "prevResult.ips"),
    "unknown pool": ({"config": {"pools": ["bleu"]}}, 7, "write blue"),
    "address outside": ({"args": {"IP": "192.0.2.5"}}, 7, "192.0.2.5 is outside"),
    "the gateway": ({"args": {"IP": GATEWAY_V4}}, 7, "outside"),
    "bad duration": ({"args": {"PODNIC_RETAIN": "soon"}}, 7, "30m"),
    "multicast MAC": ({"args": {"MAC": "01:00:5e:00:00:01"}}, 7, "unicast"),
    "missing namespace": ({"env": {"CNI_NETNS": "/no/such/path"}}, 8, "/no/such/path"),
    "a plain file": ({"env": {"CNI_NETNS": __file__}}, 8, "not a network namespace"),
    "another kind": ({"env": {"CNI_NETNS": "/proc/self/ns/uts"}}, 8, "not a network namespace"),
    "the node's own": ({"env": {"CNI_NETNS": "/proc/self/ns/net"}}, 8, "node's own"),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_a_bad_call_gets_the_spec_s_code_and_changes_nothing(lan, case):
    options, code, words = BAD_CALLS[case]
    lan.network()
    a, pod = lan.nodes[0], lan.fabric.add_sandbox()
    links = a.host.link_names()
    refused = a.add(pod, **options)
    assert (refused.exit_code != 0, refused.code) == (True, code)
    assert words in refused.message
    assert (pod.link_names(), a.host.link_names()) == (["lo"], links)
    assert (lan.claims(), lan.allocated(), lan.attachments(a)) == ([], [], [])
    # The runtime follows with DEL, and repeats it for as long as it fails.
    assert a.delete(pod, **options).ok == (case not in ("no container id", "not JSON"))


def test_an_unknown_verb_is_refused(lan):
    assert lan.nodes[0].call("MOVE").code == 4


def test_a_repeated_add_is_answered_again_but_not_for_another_sandbox(lan):
    lan.network()
    a, pod, other = lan.nodes[0], lan.pod(), lan.pod("other")
    added = a.add(pod).checked()
    assert a.add(pod).output == added.output
    assert a.add(pod, env={"CNI_NETNS": other.path}).code == 4
    assert a.add(other, env={"CNI_NETNS": pod.path}).code == 4
    a.delete(other, env={"CNI_NETNS": pod.path}).checked()
    assert (lan.who_answers(added.addresses[0]), lan.allocated()) == ("pod", added.addresses)


@pytest.mark.parametrize(
    "config",
    [
        *({"cniVersion": each} for each in (None, "0.2.0", "9.0.0", 1.0)),
        *({"timeoutSeconds": each} for each in ("90", 0, float("inf"))),
        {"name": 5, "ipam": [], "prevResult": "?", "runtimeConfig": {"ips": 1}, "args": 2},
    ],
    ids=str,
)
def test_del_frees_the_address_whatever_the_config_has_become(lan, config):
    lan.network()
    a, pod = lan.nodes[0], lan.fabric.add_sandbox()
    a.add(pod).checked()
    a.delete(pod, config=config, env={"CNI_NETNS": "", "CNI_ARGS": "=;?"}).checked()
    assert (lan.allocated(), pod.link_names()) == ([], ["lo"])


@pytest.mark.parametrize("loss", ["pool and VxNet", "config", "path", "namespace"])
def test_del_is_lenient(lan, loss):
    lan.network()
    a, pod = lan.nodes[0], lan.fabric.add_sandbox()
    a.add(pod).checked()
    options = (
        {"config": {"pools": 7, "pool": "x"}, "env": {"CNI_ARGS": "?"}} if loss == "config" else {}
    )
    if loss == "pool and VxNet":
        for item in (*lan.store.list(IPPool), *lan.store.list(VxNet)):
            lan.store.delete(lan.store.update(item.with_metadata(finalizers=())))
    if loss == "path":
        pod.remove_path()
    if loss == "namespace":
        pod.close()
    a.delete(pod, **options).checked()
    assert (lan.claims(), lan.allocated()) == ([], [])
    assert loss == "namespace" or pod.link_names() == ["lo"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("address flush dev eth0", "address 192.0.2"),
        ("route del default", "route"),
        ("link set eth0 down", "down"),
        ("link del eth0", "not in the sandbox"),
    ],
)
def test_check_notices(lan, damage, words):
    lan.network()
    a, pod = lan.nodes[0], lan.fabric.add_sandbox()
    added = a.add(pod).checked()
    a.check(pod, added).checked()
    pod.ip(damage)
    failed = a.check(pod, added)
    assert (failed.code, words in failed.message) == (100, True)
    a.delete(pod).checked()
    assert a.check(pod, added).code == 3


def test_gc_collects_only_what_this_network_does_not_list(lan):
    lan.network()
    a = lan.nodes[0]
    kept, stale, foreign = (lan.fabric.add_sandbox() for _ in range(3))
    for pod, network in ((kept, "podnic"), (stale, "podnic"), (foreign, "other")):
        a.add(pod, config={"name": network}).checked()

    def alive():
        return [bool(pod.addresses()) for pod in (kept, stale, foreign)]

    a.call("GC").checked()
    assert a.call("GC", config={"cni.dev/valid-attachments": [{"containerID": 5}]}).code == 7
    assert alive() == [True, True, True]
    listed = [{"containerID": kept.container_id, "ifname": "eth0"}]
    a.call("GC", config={"cni.dev/attachments": listed}).checked()
    assert (alive(), len(lan.allocated())) == ([True, False, True], 2)
    a.call("GC", config={"cni.dev/valid-attachments": None}).checked()
    assert alive() == [True, False, True]
    a.call("GC", config={"cni.dev/valid-attachments": []}).checked()
    assert alive() == [False, False, True]


def test_cnitool_drives_it_with_tuning_chained(lan, tmp_path):
    lan.network()
    a, pod = lan.nodes[0], lan.pod()
    tuning = {"type": "tuning", "mtu": 1400, "mac": "02:00:00:00:00:42", "dataDir": str(tmp_path)}
    plugins = [{"type": "podnic", "socket": str(a.socket), "capabilities": {"ips": True}}, tuning]
    chain = {"cniVersion": "1.0.0", "name": "chain", "plugins": plugins}
    (tmp_path / "10-chain.conflist").write_text(json.dumps(chain))
    env = os.environ | {
        "NETCONFPATH": str(tmp_path),
        "CNI_PATH": f"{a.bin_dir}:{CNI_PLUGINS}",
        "CAP_ARGS": json.dumps({"ips": ["192.0.2.88/24"]}),
    }

    def cnitool(verb):
        # It caches results under /var/lib, so give it one of its own.
        script = 'mount --bind "$1" /var/lib && shift && exec "$@"'
        argv = [tmp_path, tool("cnitool"), verb, "chain", pod.path]
        return a.host.run("unshare", "--mount", "sh", "-c", script, "sh", *argv, env=env).stdout

    assert json.loads(cnitool("add"))["ips"][0]["address"] == "192.0.2.88/24"
    assert (pod.link("eth0").mtu, pod.link("eth0").mac) == (1400, tuning["mac"])
    assert lan.who_answers("192.0.2.88") == "pod"
    cnitool("check")
    cnitool("del")
    assert (pod.link_names(), lan.allocated()) == (["lo"], [])
