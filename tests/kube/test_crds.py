"""The generated CRDs on a real API server: it and the models judge objects alike."""

import ipaddress
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from podnic.cli.manifests import edits
from podnic.lab.node import PODNIC
from podnic.model.crds.definitions import definitions
from podnic.model.crds.rules import MAX_RANGES
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import Holder
from podnic.model.objects.nic_node import NICNode
from podnic.model.values import parse_ip
from podnic.store.kubernetes import paths
from podnic.store.protocol import Refused
from tests.support.objects import claim, pool, vxnet

V6 = {"subnet": "2001:db8::/64"}


def span(first, last):
    return [{"startIP": first, "endIP": last}]


def requiring(operator, *values):
    expression = {"key": "rack", "operator": operator, "values": values}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def complaint(apiserver, make, spec):
    """Sends the spec as it was spelled, which the models would tidy."""
    item = make(**spec)
    document = item.to_wire()
    document["spec"] = document.get("spec", {}) | {k: v for k, v in spec.items() if k != "name"}
    path = paths.collection(type(item), item.namespace)
    reply = apiserver.api.http.post(path, params={"dryRun": "All"}, json=document)
    return "" if reply.is_success else reply.json()["message"]


GOOD = [
    (pool, {"subnet": " 192.0.2.0/24 ", "gateway": " 192.0.2.1", "retain": " Always "}),
    (pool, {"subnet": "192.0.2.0/255.255.255.0", "gateway": "192.0.2.1"}),
    (pool, {"subnet": "192.0.2.7/32", "retain": "1D12h", "namespaces": ["shop"]}),
    (pool, {"ranges": span("192.0.2.9", "192.0.2.10"), "exclusions": []}),
    (pool, {"routes": [{"dst": "0.0.0.0/0", "gw": "192.0.2.1"}, {"dst": "10.0.0.0/8"}]}),
    (pool, {"subnet": "2001:DB8:0::/64", "gateway": "FE80::1"}),
    (pool, {**V6, "ranges": span("2001:db8::F", "2001:0db8:0:0:0:0:0:0010")}),
    (pool, {**V6, "ranges": span("2001:db8::0.0.1.1", "2001:db8::ffff")}),
    (pool, {"nodeSelector": requiring("Gt", "-3"), "namespaceSelector": {}}),
    (vxnet, {"name": "a" * 63, "macvlan": {"parent": "bond0.100"}, "mtu": 9000}),
    (vxnet, {"device": {"match": {"pciAddress": "0000:3b:*"}, "keepMAC": True}}),
    (vxnet, {"qingcloud": {"id": "vxnet-abc123", "warmNICs": 2}}),
    (vxnet, {"ipvlan": {"parents": ["eno1", "bond0"], "vlan": 4094}}),
    (vxnet, {"device": {"match": {"driver": "iavf"}, "vf": {"vlan": 7, "spoofCheck": False}}}),
    (pool, {"gateway": "198.51.100.1", "gatewayOnLink": True}),
    (claim, {}),
    (claim, {"ips": ["192.0.2.5/24", " 2001:DB8::5"], "mac": "0A-00-00-AB-cd-EF"}),
]

BAD = [
    (pool, {"name": "a" * 64}, "longer than 63"),
    (pool, {"vxnet": "Lan"}, "spec.vxnet"),
    (pool, {"subnet": "192.0.2.0"}, "not a CIDR"),
    (pool, {"subnet": "192.0.2.1/24"}, "host bits"),
    (pool, {"subnet": "224.0.1.0/24"}, "not a unicast subnet"),
    (pool, {"subnet": "0.0.0.0/0"}, "not a unicast subnet"),
    (pool, {"gateway": "192.0.2.01"}, "not an IP address"),
    (pool, {"gateway": "192.0.3.1"}, "spec.gateway"),
    (pool, {"gateway": "fe80::1"}, "outside the subnet"),
    (pool, {"ranges": span("192.0.2.5", "192.0.3.5")}, "spec.ranges"),
    (pool, {"exclusions": span("2001:db8::1", "2001:db8::2")}, "spec.exclusions"),
    (pool, {"ranges": span("192.0.2.10", "192.0.2.9")}, "swap them"),
    (pool, {**V6, "exclusions": span("2001:db8::1:0", "2001:db8::ffff")}, "swap them"),
    (pool, {"routes": [{"dst": "2001:db8::/32"}]}, "family"),
    (pool, {"routes": [{"dst": "10.0.0.0/8", "gw": "10.0.0.1"}]}, "a gw is outside"),
    (pool, {"retain": "0m"}, "not a retention"),
    (pool, {"namespaces": ["Shop"]}, "spec.namespaces[0]"),
    (pool, {"nodeSelector": {"nodeSelectorTerms": []}}, "add a term"),
    (pool, {"nodeSelector": requiring("In")}, "at least one value"),
    (pool, {"nodeSelector": requiring("Exists", "x")}, "no values"),
    (vxnet, {"nodeSelector": requiring("Lt", "x")}, "one integer"),
    (vxnet, {"macvlan": {"parent": "eth0"}, "qingcloud": {"id": "x"}}, "exactly one"),
    (vxnet, {"macvlan": None}, "exactly one"),
    (vxnet, {"macvlan": {"parent": "eth 0"}}, "not an interface name"),
    (vxnet, {"macvlan": {"parent": "é" * 8}}, "not an interface name"),
    (vxnet, {"macvlan": {"parent": "eth0", "parents": ["eth1"]}}, "either parent or parents"),
    (vxnet, {"ipvlan": {"vlan": 100}}, "either parent or parents"),
    (vxnet, {"ipvlan": {"parents": ["eth0", "eth 1"]}}, "not an interface name"),
    (pool, {"gateway": "2001:db8::1", "gatewayOnLink": True}, "spec.gateway"),
    (vxnet, {"device": {"match": {"name": ""}}}, "set name, driver"),
    (vxnet, {"qingcloud": {"id": ""}}, "the cloud's id"),
    (claim, {"retain": "forever"}, "not a retention"),
    (claim, {"mac": "01:00:5e:00:00:01"}, "unicast MAC"),
    (claim, {"mac": "00:00:00:00:00:00"}, "unicast MAC"),
    (claim, {"ips": ["192.0.2.5/33"]}, "spec.ips[0]"),
    (claim, {"pools": ["blue,red"]}, "spec.pools[0]"),
]


@pytest.mark.parametrize(("make", "spec"), GOOD)
def test_both_accept(crds, make, spec):
    assert make(**{"name": "dry", **spec}).problems() == []
    assert complaint(crds, make, {"name": "dry", **spec}) == ""


@pytest.mark.parametrize(("make", "spec", "words"), BAD)
def test_both_refuse(crds, make, spec, words):
    assert make(**spec).problems()
    message = complaint(crds, make, spec)
    assert words in message
    assert "evaluating rule" not in message


GROUPS = st.lists(st.sampled_from([0, 0, 0, 9, 0xA, 0x10, 0xFFFF]), min_size=7, max_size=7)


@settings(max_examples=60)
@given(GROUPS, GROUPS, st.booleans())
def test_cel_orders_ipv6_addresses_as_python_does(crds, one, other, exploded):
    first, last = (
        ipaddress.ip_address(":".join(f"{group:x}" for group in (0x2001, *groups)))
        for groups in (one, other)
    )
    ranges = span(first.exploded.upper() if exploded else str(first), str(last))
    message = complaint(crds, pool, {"name": "dry", "subnet": "2001::/16", "ranges": ranges})
    assert "swap them" in message if first > last else message == ""


def test_the_largest_pool_fits_the_cost_budget(crds):
    ends = [parse_ip(f"2001:db8::{number + 1:x}").exploded for number in range(MAX_RANGES)]
    ranges = [span(end, end)[0] for end in ends]
    assert (
        complaint(crds, pool, {"name": "dry", **V6, "ranges": ranges, "exclusions": ranges}) == ""
    )


def held(store):
    bound = holds.bind(store.create(claim()), "lan", {"192.0.2.5/24": "blue"}, "02:00:00:00:00:05")
    return store.update_status(holds.take(bound, Holder(node="node-a", pod="db-0")))


def test_what_never_changes(kube_store):
    db, blue = held(kube_store), kube_store.create(pool())
    address = kube_store.create(Allocation.of("lan", db.ips[0], "blue", db.reference))
    node = kube_store.create(NICNode(metadata={"name": "a"}))
    node = kube_store.update_status(node.with_status(term=2))
    for write, item, words in [
        (kube_store.update, blue.with_spec(vxnet="other"), "spec.vxnet.*create another pool"),
        (kube_store.update, address.with_spec(address="192.0.2.6"), "spec.address"),
        (kube_store.update_status, db.with_status(addresses=("192.0.2.6/24",)), "written once"),
        (kube_store.update_status, db.with_status(addresses=()), "written once"),
        (kube_store.update_status, db.replace(status=claim().status), "written once"),
        (kube_store.update_status, db.with_status(epoch=0), "status.epoch.*never falls"),
        (kube_store.update_status, node.with_status(term=1), "status.term.*never falls"),
    ]:
        with pytest.raises(Refused, match=words):
            write(item)


CLOUD = {"qingcloud": {"id": "vxnet-a"}}
EDITS = [
    (pool, {}, {"subnet": "192.0.0.0/16"}, ""),
    (pool, {}, V6, "spec.subnet"),
    (vxnet, {}, {"macvlan": {"parent": "eth1"}}, ""),
    (vxnet, {}, CLOUD, "provider cannot change"),
    (vxnet, CLOUD, {"qingcloud": {"id": "vxnet-a", "warmNICs": 1}}, ""),
    (vxnet, CLOUD, {"qingcloud": {"id": "vxnet-b"}}, "spec.qingcloud.id"),
    (claim, {}, {"ips": ["192.0.2.4", "192.0.2.5/24"], "pools": ["red", "blue"]}, ""),
    (claim, {}, {"mac": "02-00-00-00-00-05", "retain": "1h"}, ""),
    (claim, {}, {"ips": ["192.0.2.6"]}, "spec.ips"),
    (claim, {}, {"ips": ["192.0.2.5", "2001:db8::5"]}, "spec.ips"),
    (claim, {}, {"mac": "02:00:00:00:00:06"}, "spec.mac"),
    (claim, {}, {"pools": ["red"]}, "spec.pools"),
]


@pytest.mark.parametrize(("make", "before", "after", "words"), EDITS)
def test_kubectl_refuses_the_edits_that_podnic_apply_does(
    crds, kube_store, make, before, after, words
):
    stored = held(kube_store) if make is claim else kube_store.create(make(**before))
    path = f"{paths.collection(type(stored), stored.namespace)}/{stored.name}"
    spec = make(**after).spec.to_wire() | after
    reply = crds.api.http.put(path, json={**stored.to_wire(), "spec": spec})
    assert bool(edits.problems(stored, make(**after))) == bool(words)
    assert reply.status_code == (422 if words else 200), reply.text
    assert words in reply.text
    assert "evaluating rule" not in reply.text


def test_kubectl_shows_and_explains_claims(apiserver, kube_store):
    held(kube_store)
    header, row = (line.split() for line in apiserver.kubectl("get", "nic").stdout.splitlines())
    assert header == ["NAME", "ADDRESSES", "IPV6", "MAC", "NODE", "POD", "PHASE", "AGE"]
    assert row[:-1] == ["db", "192.0.2.5/24", "02:00:00:00:00:05", "node-a", "db-0", "Held"]
    assert "idle time" in apiserver.kubectl("explain", "nicclaim.spec.retain").stdout


def undescribed(schema, path):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        if "description" not in field and name != "metadata":
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")


@pytest.mark.parametrize("crd", definitions(), ids=lambda crd: crd["metadata"]["name"])
def test_every_field_is_described_and_every_column_exists(crd):
    (version,) = crd["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, "")) == []
    for column in version["additionalPrinterColumns"][:-1]:
        field = schema
        for step in column["jsonPath"].partition("[")[0].split(".")[1:]:
            field = field["properties"][step]


def test_the_command_prints_what_kubectl_applies(crds):
    printed = subprocess.check_output([*PODNIC, "crds"], text=True, timeout=60)
    assert list(yaml.safe_load_all(printed)) == definitions()
    applied = crds.kubectl("apply", "--dry-run=server", "-f", "-", stdin=printed)
    assert applied.stdout.count("podnic.io") == len(definitions())
