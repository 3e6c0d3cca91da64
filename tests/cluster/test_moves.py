"""Which pods keep their address and MAC, and whose addresses come back."""

import contextlib

import pytest

from tests.support.cluster.lab import PROVIDERS, other_node, send_to, stateful_set
from tests.support.cluster.observers import Pinger
from tests.support.cluster.tenants import (
    address_of,
    manifest,
    node_of,
    soon,
    template,
    who,
    workload,
)

DAEMON_OF_N1 = "system:serviceaccount:kube-system:podnic-daemon"
DEAF = {"command": ["httpd", "-f", "-p", "8080", "-h", "/www"]}
"""As PID 1 it ignores SIGTERM, so after a forced delete it outlives its successor's ADD."""


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="")
    lab.podnic.start()
    return lab


@contextlib.contextmanager
def expect_move(lab, tenant):
    """The block makes db-0 start again on the other node."""
    old = tenant.ready("db-0")
    identity, address = lab.identity(old), address_of(old)
    assert address in tenant.pool
    with Pinger(lab.cluster.client, address) as pinger:
        soon(lambda: pinger.answered_since(0))  # the router and the switch now know the old place
        yield old
        new = tenant.ready("db-0", after=old)
        one_second_later = lab.cluster.sandbox(new).added_at + 1
        soon(lambda: pinger.answered_since(one_second_later))
    assert node_of(new) == other_node(old)
    assert (address_of(new), lab.identity(new)) == (address, identity)
    assert [sent for sent in pinger.lost() if sent > one_second_later] == []
    assert soon(lambda: who(lab.cluster.client, address)) == ("db-0", lab.cluster.client.address)
    lab.assert_handed_over(address, holders=2)
    (claim,) = tenant.items("NICClaim")
    assert (claim["status"]["holder"]["node"], claim["status"]["mac"]) == (
        node_of(new),
        identity.mac,
    )


@pytest.mark.together
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_deleted_pod_keeps_its_identity_on_another_node(lab, provider):
    tenant = lab.tenant(provider)
    tenant.apply(stateful_set(node="n1"))
    with expect_move(lab, tenant):
        send_to(tenant, "db", "n2")
        tenant.kubectl("delete", "pod", "db-0", "--wait=false")
    header, row = tenant.kubectl("get", "nicclaims").stdout.splitlines()
    assert {"db-0", "n2", "Held"} <= set(row.split()), header
    assert address_of(tenant.ready("db-0")) in row


@pytest.mark.together
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_force_deleted_pod_keeps_its_identity_on_another_node(lab, provider):
    tenant = lab.tenant(provider)
    tenant.apply(stateful_set(node="n2", container=DEAF))
    with expect_move(lab, tenant):
        send_to(tenant, "db", "n1")
        tenant.kubectl("delete", "pod", "db-0", "--force", "--grace-period=0")


@pytest.mark.together
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_force_deleted_pod_keeps_its_identity_on_the_same_node(lab, provider):
    tenant = lab.tenant(provider)
    tenant.apply(stateful_set(container=DEAF))
    old = tenant.ready("db-0")
    identity = lab.identity(old)
    tenant.delete("Pod", "db-0", gracePeriodSeconds=0)
    assert lab.identity(tenant.ready("db-0", after=old)) == identity
    lab.assert_handed_over(address_of(old), holders=2)
    soon(lambda: who(lab.cluster.client, address_of(old)))


def identities(lab, pods):
    return {pod["metadata"]["name"]: lab.identity(pod) for pod in pods}


@pytest.mark.together
@pytest.mark.parametrize("provider", PROVIDERS)
def test_identities_survive_scaling_down_and_up(lab, provider):
    tenant = lab.tenant(provider)
    tenant.apply(stateful_set(replicas=2))
    before = identities(lab, tenant.all_ready("db", 2))
    tenant.patch("StatefulSet", "db", {"spec": {"replicas": 0}})
    soon(lambda: not tenant.items("Pod"))
    assert [claim["status"]["phase"] for claim in tenant.items("NICClaim")] == ["Retained"] * 2
    counts = {"total": 250, "used": 2, "retained": 2}
    soon(lambda: counts.items() <= lab.api.get("IPPool", tenant.pool.name)["status"].items())
    tenant.apply(stateful_set(replicas=2, node="n2"))
    assert identities(lab, tenant.all_ready("db", 2)) == before


@pytest.mark.together
@pytest.mark.parametrize("propagation", ["Orphan", "Foreground"])
def test_identity_survives_deleting_and_creating_the_stateful_set(lab, propagation):
    tenant = lab.tenant()
    tenant.apply(stateful_set(node="n1"))
    old = tenant.ready("db-0")
    identity = lab.identity(old)
    tenant.delete("StatefulSet", "db", propagationPolicy=propagation)
    tenant.gone("StatefulSet", "db")
    tenant.apply(stateful_set(node="n2"))
    if propagation == "Orphan":
        soon(lambda: tenant.get("Pod", "db-0")["metadata"].get("ownerReferences"))
        tenant.delete("Pod", "db-0")
    new = tenant.ready("db-0", after=old)
    assert (node_of(new), lab.identity(new)) == ("n2", identity)


@pytest.mark.together
def test_a_deleted_deployments_addresses_come_back(lab):
    tenant = lab.tenant()
    tenant.apply(workload("Deployment", "web", spec={"replicas": 2}))
    pods = tenant.all_ready("web", 2)
    assert lab.allocated(tenant.pool) == set(map(address_of, pods))
    tenant.delete("Deployment", "web")
    soon(lambda: not lab.allocated(tenant.pool) and not tenant.items("NICClaim"))


@pytest.mark.together
def test_a_finished_jobs_address_comes_back_while_its_pod_remains(lab):
    tenant = lab.tenant()
    reach_router = {"command": ["ping", "-c1", "-W60", lab.cluster.router.address]}
    job = template("job", container=reach_router, restartPolicy="Never")
    tenant.apply(manifest("batch/v1", "Job", "job", {"template": job}))
    soon(lambda: tenant.get("Job", "job")["status"].get("succeeded"))
    soon(lambda: not lab.allocated(tenant.pool) and not tenant.items("NICClaim"))
    assert [pod["status"]["phase"] for pod in tenant.items("Pod")] == ["Succeeded"]


@pytest.mark.together
def test_a_daemon_set_keeps_one_identity_per_node_over_a_rollout(lab):
    tenant = lab.tenant()
    tenant.apply(workload("DaemonSet", "agent", {"retain": "workload"}))
    old = tenant.all_ready("agent", 2)
    before = {node_of(pod): lab.identity(pod) for pod in old}
    tenant.kubectl("rollout", "restart", "daemonset/agent")
    new = tenant.all_ready("agent", 2, after=old)
    assert {node_of(pod): lab.identity(pod) for pod in new} == before


def test_drained_pods_keep_their_identities_with_both_providers(lab):
    with contextlib.ExitStack() as moves:
        tenants = [lab.tenant(provider) for provider in PROVIDERS]
        for tenant in tenants:
            drained = stateful_set(node="n1")
            drained["spec"]["template"]["metadata"]["labels"]["drained"] = "yes"
            tenant.apply(drained)
        for tenant in tenants:
            moves.enter_context(expect_move(lab, tenant))
            send_to(tenant, "db", None)
        lab.cluster.kubectl("drain", "n1", "--pod-selector=drained=yes")
    lab.cluster.kubectl("uncordon", "n1")


def test_a_daemon_watched_only_the_networks_and_what_concerns_its_node(lab):
    requests = lab.cluster.control_plane.audit.requests(DAEMON_OF_N1)
    reads = [each for each in requests if each.verb in ("list", "watch")]
    assert {"pods", "nodes", "nicclaims"} <= {each.resource for each in reads}
    unfiltered = {each.resource for each in reads if "Selector=" not in each.uri}
    assert unfiltered == {"vxnets", "ippools", "ipreservations", "servicecidrs"}
    assert all("n1" in each.uri for each in reads if each.resource in ("pods", "nodes"))


def test_the_roles_allowed_all_that_podnic_did(lab):
    tenant = lab.tenant()
    tenant.apply(workload("DaemonSet", "agent"))
    tenant.all_ready("agent", 2)
    requests = lab.cluster.control_plane.audit.requests()
    own = [each for each in requests if "podnic-" in each.user or "/podnic.io/" in each.uri]
    writers = {each.user for each in own if each.resource == "nicclaims/status"}
    assert {DAEMON_OF_N1, "system:node:n2"} <= writers
    assert [each for each in own if each.code in (401, 403)] == []
    for service in (*lab.podnic.daemons.values(), lab.podnic.controller):
        assert "the cluster refused" not in service.output()  # as an admission policy would
