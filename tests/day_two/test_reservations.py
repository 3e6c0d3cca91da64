"""Reservations, through real ADDs and through the commands."""

import json

import pytest

from podnic.model.base import find_condition
from podnic.model.objects.pool import IPPool
from podnic.model.objects.reservation import IPReservation
from tests.support.commands import manifest
from tests.support.objects import claim, pool, reservation, span, vxnet
from tests.support.waiting import eventually

KEPT = "192.0.2.50"


def asking(namespace, **more):
    return {"args": {"K8S_POD_NAMESPACE": namespace, "IP": KEPT, **more}}


def test_a_reserved_address_goes_only_to_its_namespace_and_only_if_asked(rig):
    rig.network(ranges=span(50, 51))
    rig.apply(vxnet("twin"), pool("twin", vxnet="twin", ranges=span(50, 50)))
    rig.store.create(reservation("kept", 50, namespace="shop"))
    a = rig.start("a")
    in_shop = {"K8S_POD_NAMESPACE": "shop"}

    assert a.add(rig.pod("first"), args=in_shop).checked().addresses == ["192.0.2.51"]
    assert "is full" in a.add(rig.pod("second"), args=in_shop).message
    assert "is reserved" in a.add(rig.pod("third"), args={"PODNIC_POOL": "twin"}).message
    for pool_name in ("blue", "twin"):
        refused = a.add(rig.pod(pool_name), **asking("other", PODNIC_POOL=pool_name)).message
        assert "not for namespace other" in refused
        assert "shop" not in refused
    assert a.add(rig.pod("own"), **asking("shop")).checked().addresses == [KEPT]


def test_edits_of_a_reservation_take_nothing_from_a_pod_or_its_claim(rig):
    rig.network(ranges=span(50, 50))
    a, pod, options = rig.start("a"), rig.pod("old"), {"args": {"PODNIC_CLAIM": "db"}}
    a.add(pod, **options).checked()
    rig.start_controller()

    kept = rig.store.create(reservation("kept", 50))

    def exclusive():
        return find_condition(rig.store.get(IPReservation, "kept").status.conditions, "Exclusive")

    assert "default/db" in eventually(exclusive).message
    assert rig.who_answers(KEPT) == "old"
    a.delete(pod).checked()
    assert a.add(pod, **options).checked().addresses == [KEPT]

    a.delete(pod).checked()
    rig.podnic("delete", "claim", "db")
    eventually(lambda: not exclusive() and rig.store.get(IPPool, "blue").status.reserved == 1)
    assert "is reserved" in a.add(pod, **asking("default")).message
    rig.store.delete(kept)
    assert a.add(pod).checked().addresses == [KEPT]


def test_one_that_needs_mending_says_how_and_still_keeps_its_addresses(kube_rig):
    rig = kube_rig
    rig.network(ranges=span(50, 52))
    for each in (
        reservation("a-first", 50),
        reservation("b-copy", 50, namespace="default"),
        reservation("outside", 51, 200),
        reservation("typo", 52, pool="bleu"),
    ):
        rig.store.create(each)
    a = rig.start("a")
    rig.start_controller()

    def reasons():
        stored = rig.store.list(IPReservation)
        return [c.reason for each in stored for c in each.status.conditions]

    eventually(lambda: reasons() == ["Ready", "Overlaps", "OutsidePool", "PoolNotFound"])
    for number, wishes in enumerate(({}, {"ip": KEPT})):
        pod, options = rig.bound_pod(f"pod{number}", a, **wishes)
        assert "reserved" in a.add(pod, **options).message


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (reservation("new", 200), "spec.ips: 192.0.2.200 is outside what pool blue"),
        (reservation("a-new", 50), "also in reservation kept"),
        (reservation("new", ips=["192.0.2"]), "spec.ips[0]"),
        (reservation("new"), "list 1 to"),
        (reservation("new", 51, namespace="Shop"), "spec.namespace"),
        (claim(ips=[KEPT]), "is reserved, and not for namespace default"),
    ],
)
def test_apply_refuses_with_the_field_and_the_fix(podnic, sqlite_store, wrong, words):
    podnic.apply(vxnet(), pool(ranges=span(50, 59)), reservation("kept", 50))

    assert words in podnic.refuses("apply -f -", manifest(wrong))
    assert len(sqlite_store.list(IPReservation)) == 1


def test_get_and_explain_show_it(podnic, store):
    kept = reservation("kept", 50, 51, namespace="default", note="ticket 4711")
    podnic.apply(claim(ips=[KEPT]), kept, vxnet(), pool(ranges=span(50, 59)))

    assert "[++==................]" in podnic.ok("get pools")
    row = podnic.ok("get reservations").splitlines()[1].split()
    assert row[:6] == ["kept", "blue", "192.0.2.50,192.0.2.51", "default", "1", "Ready"]
    assert "for namespace default, by reservation kept (ticket" in podnic.ok("explain 192.0.2.51")


def test_an_export_carries_them_even_if_the_pool_has_shrunk(podnic, store, tmp_path):
    kept = [reservation("kept", 50, namespace="default", note="no: 1"), reservation("cut", 59)]
    podnic.apply(vxnet(), pool(ranges=span(50, 59)), *kept, claim(ips=[KEPT]))
    podnic.apply(pool(ranges=span(50, 55)))
    other = f"--store sqlite:{tmp_path}/other.db"

    podnic.ok(f"apply -f - {other}", podnic.ok("export"))

    restored = json.loads(podnic.ok(f"get reservations -o json {other}"))["items"]
    assert [each["spec"] for each in restored] == [each.spec.to_wire() for each in reversed(kept)]
    assert KEPT in podnic.ok(f"get claims {other}")


def test_an_export_is_taken_back_with_all_that_waits_or_needs_mending(podnic, store, tmp_path):
    podnic.apply(vxnet(), pool(ranges=span(50, 59)), claim("z-owner", ips=["192.0.2.51"]))
    for each in (reservation("z-first", 50), reservation("a-copy", 50, 52)):
        store.create(each)
    store.create(claim("a-rival", ips=["192.0.2.51"]))
    store.create(claim("refused", ips=[KEPT]))
    other = f"--store sqlite:{tmp_path}/other.db"

    applied = podnic(f"apply -f - {other}", podnic.ok("export"))

    assert applied.status == 0, applied.err
    assert applied.err.count("it has no address yet") == 2
    assert "z-owner created (192.0.2.51/24)" in applied.out
    assert podnic.ok(f"export {other}").count("kind:") == 7


def test_two_that_disagree_let_neither_ask(podnic, store):
    podnic.apply(vxnet(), pool(), reservation("first", 50, namespace="default"))
    store.create(reservation("second", 50, namespace="shop"))

    assert "is reserved" in podnic.refuses("apply -f -", manifest(claim(ips=[KEPT])))


def test_one_that_names_the_wrong_pool_still_keeps_its_address(podnic, store):
    red = pool("red", vxnet="far", subnet="198.51.100.0/24")
    podnic.apply(vxnet(), pool(), vxnet("far", macvlan={"parent": "eth1"}), red)
    store.create(reservation("kept", 50, pool="red"))

    assert "is reserved" in podnic.refuses("apply -f -", manifest(claim(ips=[KEPT])))
