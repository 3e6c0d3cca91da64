"""What a pod can ask for, and what it is told when it cannot have it."""

import json
import time
from functools import partial

import pytest

from podnic.lab.cluster import wiring
from podnic.node.cache import AHEAD_SECONDS
from tests.support.cluster.lab import ip_json, send_to, stateful_set
from tests.support.cluster.multus import delegate
from tests.support.cluster.tenants import (
    Tenant,
    address_of,
    is_ready,
    pod,
    podnic_object,
    soon,
    who,
    workload,
)

pytestmark = pytest.mark.together


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="")
    lab.podnic.start()
    return lab


def assert_refused(tenant, name, *words):
    tenant.warning(name, *words)
    assert "podIP" not in tenant.get("Pod", name)["status"]


def test_a_rolling_update_that_would_wait_on_itself_is_told_so(lab):
    tenant = lab.tenant()
    tenant.apply(workload("Deployment", "web", {"claim": "front"}))
    (old,) = tenant.all_ready("web", 1)
    identity = lab.identity(old)
    tenant.kubectl("rollout", "restart", "deployment/web")
    tenant.warning("", "Recreate", "maxSurge: 0")
    assert is_ready(tenant.get("Pod", old["metadata"]["name"]))

    advised = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    tenant.patch("Deployment", "web", {"spec": {"strategy": advised}})
    (new,) = tenant.all_ready("web", 1, after=[old])
    assert lab.identity(new) == identity


def test_an_idle_time_runs_only_once_the_pod_is_gone(lab):
    tenant = lab.tenant()
    tenant.apply(pod("brief", {"retain": "1S"}), pod("clock", {"retain": "2s"}))
    tenant.apply(pod("patient", {"retain": "1h"}))
    brief, clock, patient = map(tenant.ready, ("brief", "clock", "patient"))
    tenant.delete("Pod", "patient")
    tenant.gone("Pod", "patient")
    tenant.delete("Pod", "clock")
    soon(lambda: address_of(clock) not in lab.allocated(tenant.pool))
    assert lab.allocated(tenant.pool) == {address_of(brief), address_of(patient)}
    assert not any("deletionTimestamp" in c["metadata"] for c in tenant.items("NICClaim"))


def test_pools_are_tried_in_order(lab):
    tenant, small, large = lab.tenant(), lab.pool(size=1), lab.pool("device")
    tenant.apply(
        workload("Deployment", "web", {"pool": f" {small.name} , {large.name}"}, {"replicas": 2})
    )
    first, second = sorted(map(address_of, tenant.all_ready("web", 2)), key=large.__contains__)
    assert (first, second in large) == (small.address(1), True)


def test_a_pod_gets_one_address_of_each_family(lab):
    tenant = lab.tenant()
    six = {"subnet": wiring.SUBNET6, "gateway": wiring.GATEWAY6}
    lab.api.apply(podnic_object("IPPool", "six", vxnet="macvlan", **six))
    tenant.apply(pod("web", {"pool": f"{tenant.pool.name},six"}))
    web = tenant.ready("web")
    addresses = tuple(each["ip"] for each in web["status"]["podIPs"])
    assert [":" in address for address in addresses] == [False, True]
    assert lab.identity(web).addresses == addresses
    for address in addresses:
        assert soon(partial(who, lab.cluster.client, address))[0] == "web"


def test_a_claim_made_ahead_serves_one_pod_after_another(lab):
    tenant = lab.tenant()
    address, mac = tenant.pool.address(53), "02:00:00:00:00:53"
    tenant.apply(podnic_object("NICClaim", "dns", ips=[address], mac=mac))
    soon(lambda: lab.allocated(tenant.pool) == {address})
    for name, node in (("first", "n1"), ("second", "n2")):
        tenant.apply(pod(name, {"claim": "dns"}, node=node))
        assert lab.identity(tenant.ready(name)) == ((address,), mac)
        tenant.delete("Pod", name)
    tenant.gone("Pod", "second")
    assert lab.allocated(tenant.pool) == {address}
    tenant.delete("NICClaim", "dns")
    soon(lambda: not lab.allocated(tenant.pool))


def test_a_stateful_set_takes_a_list_by_ordinal(lab):
    tenant = lab.tenant()
    listed = [tenant.pool.address(number) for number in (30, 10)]
    tenant.apply(stateful_set(wishes={"ip": " , ".join(listed)}, replicas=3))
    assert [address_of(tenant.ready(name)) for name in ("db-0", "db-1")] == listed
    assert_refused(tenant, "db-2", "podnic.io/ip", listed[0], "ordinal 2")


def test_a_deployment_takes_free_addresses_of_a_list(lab):
    tenant = lab.tenant()
    listed = {tenant.pool.address(number) for number in (7, 9)}
    spec = {"replicas": 2, "strategy": {"type": "Recreate"}}
    tenant.apply(workload("Deployment", "web", {"ip": ",".join(listed)}, spec))
    old = tenant.all_ready("web", 2)
    assert set(map(address_of, old)) == listed
    tenant.kubectl("rollout", "restart", "deployment/web")
    assert set(map(address_of, tenant.all_ready("web", 2, after=old))) == listed


def test_retention_comes_from_the_pod_or_else_the_pool(lab):
    tenant = lab.tenant(retain="always")
    tenant.apply(pod("kept"), stateful_set(wishes={"retain": " Never "}, replicas=1))
    kept, _ = tenant.ready("kept"), tenant.ready("db-0")
    tenant.delete("Pod", "kept")
    tenant.delete("StatefulSet", "db")
    soon(lambda: not tenant.items("Pod"))
    soon(lambda: lab.allocated(tenant.pool) == {address_of(kept)})
    tenant.apply(pod("kept"))
    assert address_of(tenant.ready("kept")) == address_of(kept)


def test_a_namespace_gives_defaults_that_a_pod_overrides(lab):
    usual, special = lab.pool(), lab.pool()
    defaults = {"podnic.io/pool": usual.name, "podnic.io/retain": "always"}
    tenant = Tenant(lab.cluster, annotations=defaults)
    tenant.apply(pod("plain"), pod("choosy", {"pool.eth0": special.name}))
    assert address_of(tenant.ready("plain")) in usual
    assert address_of(tenant.ready("choosy")) in special
    assert [claim["spec"]["retain"] for claim in tenant.items("NICClaim")] == ["always"] * 2


def test_a_namespaces_wrong_annotation_is_named_and_its_pods_start_once_it_is_mended(lab):
    pool, tenant = lab.pool(), lab.tenant()
    tenant.patch("Namespace", tenant.name, {"metadata": {"annotations": {"podnic.io/pools": "x"}}})
    tenant.apply(pod("web"))
    assert_refused(tenant, "web", tenant.name, 'podnic.io/pools="x"', "write podnic.io/pool")
    mended = {"podnic.io/pools": None, "podnic.io/pool": pool.name}
    tenant.patch("Namespace", tenant.name, {"metadata": {"annotations": mended}})
    assert address_of(tenant.ready("web")) in pool


def test_a_retained_list_keeps_a_deployments_addresses_while_it_has_no_pods(lab):
    tenant = lab.tenant()
    listed = {tenant.pool.address(number) for number in (7, 9)}
    wishes = {"ip": ",".join(listed), "retain": "workload"}
    tenant.apply(workload("Deployment", "web", wishes, {"replicas": 2}))
    before = set(map(lab.identity, tenant.all_ready("web", 2)))
    tenant.patch("Deployment", "web", {"spec": {"replicas": 0}})
    soon(lambda: not tenant.items("Pod"))
    assert lab.allocated(tenant.pool) == listed
    tenant.patch("Deployment", "web", {"spec": {"replicas": 2}})
    assert set(map(lab.identity, tenant.all_ready("web", 2))) == before


def test_a_pod_with_a_generated_name_is_told_that_retention_alone_keeps_nothing(lab):
    tenant = lab.tenant()
    tenant.apply(workload("Deployment", "web", {"retain": "always"}))
    (web,) = tenant.all_ready("web", 1)
    tenant.warning(web["metadata"]["name"], "no effect", "podnic.io/claim")


def test_an_annotation_that_disagrees_with_the_claim_says_how_to_renumber(lab):
    tenant = lab.tenant()
    first, second = tenant.pool.address(1), tenant.pool.address(2)
    tenant.apply(pod("web", {"ip": first, "retain": "always"}))
    tenant.ready("web")
    tenant.delete("Pod", "web")
    tenant.gone("Pod", "web")
    tenant.apply(pod("web", {"ip": second, "retain": "always"}))
    advice = tenant.warning("web", "podnic.io/ip", second, first, "to renumber")
    lab.podnic.cli(*advice.split("`")[1].split()[1:])
    assert address_of(tenant.ready("web")) == second
    assert lab.allocated(tenant.pool) == {second}


def test_a_pool_serves_only_the_nodes_that_it_selects(lab):
    on_n2 = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["n2"]}
    tenant = lab.tenant(nodeSelector={"nodeSelectorTerms": [{"matchExpressions": [on_n2]}]})
    tenant.apply(pod("inside", node="n2"), pod("outside", node="n1"))
    assert address_of(tenant.ready("inside")) in tenant.pool
    assert_refused(tenant, "outside", "nodeSelector", tenant.pool.name)


def test_a_wrong_annotation_fails_its_pod_alone_and_names_value_and_fix(lab):
    tenant = lab.tenant()
    taken = tenant.pool.address(5)
    tenant.apply(pod("owner", {"ip": taken}))
    tenant.ready("owner")
    mistakes = {
        "no-such-pool": ("pool", "nowhere", "create it"),
        "outside": ("ip", "10.77.255.9", "use an address"),
        "not-an-address": ("ip", "10.77.1", "write one like"),
        "taken": ("ip", taken, "choose another"),
        "bad-duration": ("retain", "30 minutes", "such as 30m"),
        "misspelt": ("ips", tenant.pool.address(6), "write podnic.io/ip"),
        "made-up": ("address", tenant.pool.address(6), "write one of podnic.io/pool"),
        "bad-claim": ("claim", "My Claim", "lower-case"),
    }
    tenant.apply(*(pod(name, {key: value}) for name, (key, value, _) in mistakes.items()))
    tenant.apply(pod("innocent"))
    for name, (key, value, fix) in mistakes.items():
        assert_refused(tenant, name, f"podnic.io/{key}", value, fix)
    assert lab.allocated(tenant.pool) == {taken, address_of(tenant.ready("innocent"))}
    for name in mistakes:
        tenant.delete("Pod", name)
    soon(lambda: len(tenant.items("Pod")) == len(tenant.items("NICClaim")) == 2)


def test_a_tenant_cannot_get_an_address_of_a_closed_pool_by_any_route(lab):
    closed = lab.pool(namespaceSelector={"matchLabels": {"tier": "gold"}})
    gold, tenant = Tenant(lab.cluster, labels={"tier": "gold"}), lab.tenant()
    gold.apply(pod("welcome", {"pool": closed.name}))
    tenant.kubectl("create", "rolebinding", "eve", "--clusterrole=admin", "--user=eve")
    eve = {"kubeconfig": lab.cluster.control_plane.user_kubeconfig("eve"), "check": False}
    soon(lambda: tenant.kubectl("auth", "can-i", "create", "nicclaims", **eve).returncode == 0)

    forged = {
        "addresses": [f"{closed.address(204)}/16"],
        "pools": [closed.name],
        "vxnet": "macvlan",
    }
    claims = [
        podnic_object("NICClaim", "by-pool", pools=[closed.name]),
        podnic_object("NICClaim", "by-address", ips=[closed.address(202)]),
        {**podnic_object("NICClaim", "by-status"), "status": forged},
    ]
    refused = [
        pod("by-annotation", {"pool": closed.name}),
        pod("by-fallback", {"pool": f"{closed.name},{tenant.pool.name}"}),
        pod("by-address", {"ip": closed.address(201)}),
        pod("by-claimed-pool", {"claim": "by-pool"}),
        pod("by-claimed-address", {"claim": "by-address"}),
    ]
    items = [*claims, *refused, pod("by-status", {"claim": "by-status"})]
    everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    assert tenant.kubectl("create", "-f", "-", stdin=everything, **eve).stderr == ""
    patch = ["patch", "nicclaim", "by-pool", "--subresource=status", "--type=merge"]
    assert "forbidden" in tenant.kubectl(*patch, "-p", json.dumps({"status": forged}), **eve).stderr
    assert (
        "forbidden" in tenant.kubectl("label", "namespace", tenant.name, "tier=gold", **eve).stderr
    )

    for each in refused:
        assert_refused(tenant, each["metadata"]["name"], closed.name, "closed", tenant.name)
    assert address_of(tenant.ready("by-status")) in tenant.pool
    assert lab.allocated(closed) == {address_of(gold.ready("welcome"))}


def test_a_pod_that_was_bound_before_its_namespace_lost_a_pool_is_refused(lab):
    closed = lab.pool(namespaceSelector={"matchLabels": {"tier": "silver"}})
    tenant = Tenant(lab.cluster, labels={"tier": "silver"})
    late = {
        "volumes": [{"name": "late", "configMap": {"name": "late"}}],
        "container": {"volumeMounts": [{"name": "late", "mountPath": "/late"}]},
    }
    tenant.apply(pod("patient", {"pool": closed.name}, **late))
    tenant.warning("patient", 'configmap "late" not found')
    tenant.patch("Namespace", tenant.name, {"metadata": {"labels": {"tier": None}}})
    time.sleep(AHEAD_SECONDS)
    tenant.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "late"}})
    assert_refused(tenant, "patient", closed.name, "closed")


def test_secondary_interfaces_have_their_own_wishes_and_follow_the_pod(lab):
    tenant, storage, backup = lab.tenant(), lab.pool("device"), lab.pool()
    fixed = backup.address(77)
    wishes = {"pool": tenant.pool.name, "pool.net2": backup.name, "ip.net2": fixed}
    tenant.apply(stateful_set(wishes=wishes, node="n1"))
    secondaries = ("net1", "net2")

    def attach(running):
        for interface in secondaries:
            delegate(lab, running, "ADD", interface, pools=[storage.name])
        return [lab.identity(running, interface) for interface in ("eth0", *secondaries)]

    old = tenant.ready("db-0")
    identities = _, net1, net2 = attach(old)
    assert (net1.addresses[0] in storage, net2.addresses) == (True, (fixed,))
    sandbox = lab.cluster.sandbox(old)
    assert [route["dev"] for route in ip_json(sandbox, "route", "show", "default")] == ["eth0"]
    assert len(ip_json(sandbox, "link")) == len(["lo", "eth0", "the service path", *secondaries])
    assert len(tenant.items("NICClaim")) == 3

    for interface in secondaries:
        delegate(lab, old, "DEL", interface, pools=[storage.name])
    assert soon(lambda: who(lab.cluster.client, address_of(old)))[0] == "db-0"
    send_to(tenant, "db", "n2")
    tenant.delete("Pod", "db-0")
    assert attach(tenant.ready("db-0", after=old)) == identities
