"""podnic explain."""

import pytest

from podnic.ipam.claiming import claims
from podnic.model.base import now
from podnic.model.kube.pod import Pod
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.claim import NICClaim, PodOnNode
from podnic.model.objects.pool import IPPool
from tests.support.commands import hold
from tests.support.kube import pod_document
from tests.support.objects import claim, pool, vxnet

RANGE = [{"startIP": "192.0.2.7", "endIP": "192.0.2.8"}]
NETWORK = (vxnet(), pool(gateway="192.0.2.1", ranges=RANGE))
DB = claim(ips=["192.0.2.7"], mac="02:00:00:00:00:07")


@pytest.fixture
def create_pod(crds, kube_store):
    def create(name, node="a", spec=None, **annotations):
        annotations = {f"podnic.io/{key}": value for key, value in annotations.items()}
        crds.api.create(pod_document(name, node=node, spec=spec, annotations=annotations))
        return kube_store.get(Pod, name, "default")

    return create


@pytest.mark.parametrize(
    "subject",
    ["db", "claim/default/db", "web", "pod/old", "192.0.2.7", "192.0.2.7/24", "02-00-00-00-00-07"],
)
def test_every_way_to_name_it_leads_to_holder_and_moves(podnic, sqlite_store, subject):
    podnic.apply(*NETWORK, DB)
    first = hold(sqlite_store, pod="old")
    claims.release(sqlite_store, first.key, Hold.on(first))
    since = hold(sqlite_store, node="b").status.holder.since
    text = podnic.ok(f"explain {subject}")
    assert "Claim default/db: Held" in text
    assert "192.0.2.7/24 from pool blue on VxNet lan" in text
    assert f"pod web on node b, since {since:%Y-%m-%d %H:%M:%S} UTC" in text
    assert "History:    pod old on node a for " in text
    assert "Waiting" not in text


def test_the_command_that_it_names_ends_the_wait(podnic, sqlite_store):
    podnic.apply(*NETWORK, DB)
    waiter = PodOnNode(node="b", pod="next", since=now())
    sqlite_store.update_status(hold(sqlite_store).with_status(wanted_by=waiter))
    text = podnic.ok("explain next")
    assert "waits for db" in text
    [advice] = (line for line in text.splitlines() if "Waiting:" in line)
    podnic.ok(advice.split("`")[1].removeprefix("podnic "))
    assert sqlite_store.get(NICClaim, "db", "default").status.holder is None
    assert "may be in use on node a" in podnic.ok("explain db")


def test_addresses_that_nobody_has(podnic):
    podnic.apply(*NETWORK)
    assert "free in pool blue" in podnic.ok("explain 192.0.2.8")
    assert "outside its ranges" in podnic.ok("explain 192.0.2.9")
    assert "a gateway" in podnic.ok("explain 192.0.2.1")
    assert "in no pool's subnet" in podnic.refuses("explain 2001:DB8::1")
    assert "is not an address" in podnic.refuses("explain 192.0.2.300")
    assert "default/nobody not found" in podnic.refuses("explain nobody")


def test_an_address_keeps_its_owner_when_its_pool_is_broken(podnic, sqlite_store):
    podnic.apply(*NETWORK, DB)
    sqlite_store.update(sqlite_store.get(IPPool, "blue").with_spec(gateway="10.0.0.1"))
    assert "allocated to claim default/db" in podnic.ok("explain 192.0.2.7")


def test_a_leftover_address_and_its_fix(podnic, sqlite_store):
    podnic.apply(*NETWORK, DB)
    claims.remove(sqlite_store, sqlite_store.get(NICClaim, "db", "default"))
    podnic.ok(podnic.ok("explain 192.0.2.7").split("`")[1].removeprefix("podnic "))
    assert "free in pool blue" in podnic.ok("explain 192.0.2.7")


def test_claims_without_an_address_say_why(podnic):
    many = (claim(name, pools=["blue"]) for name in "ab")
    podnic.apply(*NETWORK, DB, *many, claim("typo", pools=["blu"]), claim("bare", "shop"))
    assert "pool blue is full" in podnic.ok("explain b")
    assert "pool blu does not exist; write blue" in podnic.ok("explain typo")
    assert "for its first pod" in podnic.ok("explain bare -n shop")
    assert "pass -n shop" in podnic.refuses("explain bare")


def test_pods_without_a_claim_say_why(podnic, kube_store, create_pod):
    podnic.apply(*NETWORK, DB)
    expected = {
        create_pod("typo", pool="blu").name: "pool blu does not exist; write blue",
        create_pod("taken", ip="192.0.2.7").name: "192.0.2.7 is taken",
        create_pod("plain").name: "none is a default",
        create_pod("host", spec={"hostNetwork": True}).name: "uses the node's network",
        create_pod("no-daemon", pool="blue").name: "no podnic daemon has reported from node a",
        create_pod("second", **{"pool.net1": "red"}).name: "net1: annotation podnic.io/pool.net1",
        create_pod("unplaced", node="", pool="blue").name: "Scheduler:",
    }
    for name, why in expected.items():
        assert why in podnic.ok(f"explain {name}")


def test_a_pod_whose_claim_is_held(podnic, kube_store, create_pod, crds):
    podnic.apply(*NETWORK, DB)
    holding = create_pod("web", claim="db")
    hold(kube_store, pod_uid=holding.uid)
    create_pod("next", node="b", claim="db")
    assert "Waiting" not in podnic.ok("explain web")
    assert "Nothing is taken from a live pod" in podnic.ok("explain next")
    crds.api.http.delete("/api/v1/namespaces/default/pods/web?gracePeriodSeconds=0")
    for subject in ("next", "web", "192.0.2.7"):
        assert "`podnic release db -n default --force`" in podnic.ok(f"explain {subject}")
