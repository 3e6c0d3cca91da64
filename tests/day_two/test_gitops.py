"""Objects that come in any order, by server-side apply, or from a backup without status."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from podnic.ipam.allocation import orphans
from podnic.model.annotations import BOUND
from podnic.model.base import find_condition
from podnic.model.lifecycle import carrying
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from podnic.store.kubernetes import paths
from tests.support import kube
from tests.support.commands import manifest
from tests.support.objects import claim, pool, reservation, span, vxnet
from tests.support.waiting import eventually

EXISTING = {"PODNIC_EXISTING_CLAIM": "vip"}


def test_a_pod_waits_for_an_existing_claim_and_makes_none(rig):
    rig.network()
    a, pod = rig.start("a"), rig.pod()

    refused = a.add(pod, args=EXISTING, config={"timeoutSeconds": 1})
    assert (refused.code, rig.claims()) == (11, [])
    assert 'PODNIC_EXISTING_CLAIM="vip": claim default/vip does not exist' in refused.message
    assert "disagrees" in a.add(pod, args=EXISTING | {"PODNIC_CLAIM": "db"}).message

    with ThreadPoolExecutor() as threads:
        adding = threads.submit(a.add, pod, args=EXISTING)
        rig.await_waiting(a)
        rig.apply(claim("vip", ips=["192.0.2.60"]))
        assert adding.result().checked().addresses == ["192.0.2.60"]


def test_any_order_gives_the_same_addresses(podnic, tmp_path):
    items = [vxnet(), pool(), reservation("kept", 60, namespace="default")]
    items += [claim("vip", ips=["192.0.2.60"]), *(claim(f"c{n}", pools=["blue"]) for n in range(5))]
    outcomes = set()
    for seed in range(6):
        store, shuffled = f"--store sqlite:{tmp_path}/{seed}.db", items.copy()
        random.Random(seed).shuffle(shuffled)
        for item in shuffled * 2:  # As a GitOps tool does, until all is there.
            podnic(f"apply -f - {store}", manifest(item))
        claims = json.loads(podnic.ok(f"get claims -o json {store}"))["items"]
        outcomes.add(tuple(each["status"]["addresses"][0] for each in claims))

    assert [len(set(each)) for each in outcomes] == [6]


def test_when_a_pool_comes_last_fixed_addresses_go_first(kube_rig):
    rig = kube_rig
    rig.apply(vxnet(), *(claim(f"any{n}", pools=["blue"]) for n in range(3)))
    rig.apply(claim("vip", ips=["192.0.2.50"]))
    rig.start_controller()
    eventually(lambda: all(each.status.conditions for each in rig.claims()))

    rig.apply(pool(ranges=span(50, 51)))

    eventually(lambda: len(rig.allocated()) == 2)
    assert rig.claim("vip").status.addresses == ("192.0.2.50/24",)


def test_server_side_apply_meets_no_field_of_podnics(kube_rig):
    rig, kubectl = kube_rig, kube_rig.apiserver.kubectl
    documents = [vxnet().to_wire(), pool().to_wire(), claim().to_wire()]
    documents[1]["spec"] |= {"paused": False, "retain": "Always", "ranges": [], "reuseDelay": "1H"}
    documents[2]["spec"] = {"mac": "02:00:00:00:AB:53", "ips": ["192.0.2.53/24"], "pools": []}
    documents.append(reservation(namespace="default", note="").to_wire())
    documents[3]["spec"] |= {"ips": ["192.0.2.53/24"], "note": ""}
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})
    kubectl("apply", "--server-side", "-f", "-", stdin=text)
    a = rig.start("a")
    rig.start_controller()
    pod, options = rig.bound_pod("db", a, claim="db")
    eventually(lambda: a.add(pod, **options).ok)
    eventually(lambda: BOUND in rig.claim().metadata.annotations)
    eventually(lambda: all(rig.store.list(kind)[0].metadata.finalizers for kind in (VxNet, IPPool)))

    eventually(lambda: rig.store.get(IPPool, "blue").status.used)  # Its last write.

    kubectl("diff", "--server-side", "-f", "-", stdin=text)
    kubectl("apply", "--server-side", "-f", "-", stdin=text)

    for each in documents:
        stored = rig.apiserver.api.get(each["kind"], each["metadata"]["name"])
        assert stored["spec"] == each["spec"]
        owners = [
            m["manager"] for m in stored["metadata"]["managedFields"] if "f:spec" in m["fieldsV1"]
        ]
        assert owners == ["kubectl"]


def back_up_and_lose(rig, *kinds):
    """As Velero does: with no status, UID or finalizer."""
    saved = [each.with_metadata(finalizers=()) for kind in kinds for each in rig.store.list(kind)]
    rig.controller.kill()
    for kind in (NICClaim, Allocation):
        kube.delete_all(rig.apiserver, paths.collection(kind))
    return saved


def start_pods(rig, node):
    wishes = {"db": {"retain": "always"}, "vip": {"claim": "vip"}}
    outcomes = []
    for name, wished in wishes.items():
        pod, options = rig.bound_pod(name, node, **wished)
        added = node.add(pod, **options)
        outcomes.append((added.addresses, added.mac) if added.ok else added.message)
        node.delete(pod, **options).checked()
        rig.force_delete(pod)
        pod.close()
    return outcomes


@pytest.mark.parametrize("kinds", [(NICClaim,), (Allocation, NICClaim)], ids=["claims", "all"])
def test_claims_that_are_restored_after_their_pods_get_their_addresses_back(kube_rig, kinds):
    rig = kube_rig
    rig.network(ipv6=True, reuseDelay="1h")
    rig.apply(claim("vip", mac="02:00:00:00:ab:53"))
    a, b = rig.start("a", "b")
    rig.start_controller()
    before = start_pods(rig, a)
    eventually(lambda: all(BOUND in each.metadata.annotations for each in rig.claims()))
    saved = back_up_and_lose(rig, *kinds)
    for name in ("blue", "blue6"):
        rig.edit_pool(name, paused=True)
    rig.start_controller()

    eventually(lambda: all("paused" in each for each in start_pods(rig, b)))
    for each in saved:
        rig.store.create(each)
    eventually(lambda: [each.status.phase for each in rig.claims()] == ["Retained"] * 2)
    for name in ("blue", "blue6"):
        rig.edit_pool(name, paused=False)

    eventually(lambda: start_pods(rig, b) == before)


def test_a_restored_claim_whose_address_was_taken_waits_and_says_so(kube_rig):
    rig = kube_rig
    rig.network()
    rig.apply(claim("vip", pools=["blue"]))
    a = rig.start("a")
    rig.start_controller()
    eventually(lambda: BOUND in rig.claim("vip").metadata.annotations)
    (address,) = map(str, rig.claim("vip").ips)
    (saved,) = back_up_and_lose(rig, NICClaim)
    rig.apiserver.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "x"}})
    rig.apply(claim("secret", "x", ips=[address]))
    rig.start_controller()
    eventually(lambda: rig.claim("secret", "x").ips)

    rig.store.create(saved)

    ready = eventually(lambda: find_condition(rig.claim("vip").status.conditions, "Ready"))
    pod, options = rig.bound_pod("web", a, claim="vip")
    for message in (ready.message, a.add(pod, **options).message):
        assert f"{address} is taken by another namespace's claim" in message
        assert "secret" not in message
    rig.podnic("delete", "claim", "x/secret")
    assert eventually(lambda: a.add(pod, **options).addresses) == [address]


@pytest.mark.parametrize(
    ("note", "spec", "outcome"),
    [
        ('{"ips": ["192.0.2.7"]}', {}, "192.0.2.7/24"),
        ('{"ips": ["192.0.2.7"]}', {"ips": ["192.0.2.8", "192.0.2.7"]}, "192.0.2.7/24"),
        ('{"ips": ["192.0.2.7"]}', {"ips": ["192.0.2.8"]}, "192.0.2.8/24"),
        ('{"ips": ["192.0.2.7"', {}, "podnic.io/bound of claim default/db cannot be read"),
        ('{"ips": ["198.51.100.7"]}', {}, "outside every pool"),
    ],
)
def test_an_edited_spec_counts_first_and_a_damaged_note_gives_no_address(
    podnic, note, spec, outcome
):
    podnic.apply(vxnet(), pool())

    result = podnic("apply -f -", manifest(claim(**spec).with_metadata(annotations={BOUND: note})))

    assert outcome in result.out + result.err


@pytest.mark.parametrize("is_allowed", [True, False])
def test_a_restored_claim_inherits_only_a_lock_that_it_may_use(podnic, store, is_allowed):
    podnic.apply(vxnet(), pool(), claim(ips=["192.0.2.50"]))
    old = store.get(NICClaim, "db", "default")
    store.delete(store.update(old.with_metadata(finalizers=())))
    store.create(reservation("kept", 50, namespace="default" if is_allowed else "shop"))
    restored = store.create(carrying.noted(claim(), carrying.Bound.of(old)))

    orphans.free_orphans_of(store, old.uid)

    assert [each.owner for each in store.list(Allocation)] == [restored.reference] * is_allowed
