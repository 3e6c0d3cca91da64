"""A damaged object is named, fails what it makes incomplete, and keeps its address."""

import contextlib
import sqlite3

import pytest
import yaml

from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.store.protocol import Unreadable
from tests.support.commands import hold, manifest
from tests.support.objects import claim, pool, vxnet

TWO = [{"startIP": "192.0.2.7", "endIP": "192.0.2.8"}]
OF_ANY_ROW = {
    "cut short": "substr(body, 1, 40)",
    "no object": "'[]'",
    "not UTF-8": "replace(body, 'lan', 'l' || CAST(x'ff' AS TEXT))",
    "blob": "x'00ff'",
    "no UID": "json_remove(body, '$.metadata.uid')",
    "another name": "json_set(body, '$.metadata.name', 'other')",
    "labels": "json_set(body, '$.metadata.labels', 5)",
    "spec": "json_set(body, '$.spec', 5)",
}
OF_CLAIM = OF_ANY_ROW | {"address": "replace(body, '192.0.2.7/', '192.0.2.777/')"}
OF_ALLOCATION = OF_ANY_ROW | {
    "address": "json_set(body, '$.spec.address', 'junk')",
    "another address": "json_set(body, '$.spec.address', '192.0.2.9')",
    "another VxNet": "json_set(body, '$.spec.vxnet', 'dmz')",
}


@pytest.fixture
def damage(podnic, sqlite_store):
    both = claim(ips=["192.0.2.7"]), claim("sound", ips=["192.0.2.8"])
    podnic.apply(vxnet(), pool(ranges=TWO), *both)
    hold(sqlite_store)

    def damage(name, body):
        with contextlib.closing(sqlite3.connect(sqlite_store.url.removeprefix("sqlite:"))) as db:
            db.execute(f"UPDATE objects SET body = {body} WHERE name = ?", [name])
            db.commit()

    return damage


def names(exported):
    return [each["metadata"]["name"] for each in yaml.safe_load_all(exported)]


def assert_the_address_stays_taken(podnic, store):
    podnic("delete allocation lan.192-0-2-7")
    for rival in (claim("fixed", ips=["192.0.2.7"]), claim("any", pools=["blue"])):
        podnic("apply -f -", manifest(rival))
    assert [c.name for c in store.list(NICClaim) if c.ips and c.name != "db"] == ["sound"]
    assert "free" not in podnic("explain 192.0.2.7").out


@pytest.mark.parametrize("case", OF_CLAIM)
def test_a_damaged_claim(podnic, sqlite_store, damage, case):
    damage("db", OF_CLAIM[case])
    exported = podnic("export")
    assert (exported.status, names(exported.out)) == (1, ["lan", "blue", "sound"])
    assert exported.err.count("default/db") == 1
    for line in ("get claims", "get pools", "explain db", "explain 192.0.2.7", "delete claim db"):
        assert "default/db" in podnic.refuses(line), line
    assert "default/db" in podnic.refuses("release --node a --force")
    assert_the_address_stays_taken(podnic, sqlite_store)


@pytest.mark.parametrize("case", OF_ALLOCATION)
def test_a_damaged_allocation(podnic, sqlite_store, damage, case):
    damage("lan.192-0-2-7", OF_ALLOCATION[case])
    for line in ("get allocations", "get pools", "explain 192.0.2.7"):
        assert "lan.192-0-2-7" in podnic.refuses(line), line
    assert names(podnic.ok("export")) == ["lan", "blue", "db", "sound"]
    assert_the_address_stays_taken(podnic, sqlite_store)


def test_an_export_that_could_not_be_applied_fails(podnic, damage):
    damage("blue", "json_set(body, '$.spec.subnet', '192.0.2/24')")
    assert "IPPool blue is exported, but cannot be restored" in podnic.refuses("export")


def test_damage_in_a_cluster(podnic, kube_store):
    podnic.apply(vxnet(), pool(ranges=TWO), claim("sound", ips=["192.0.2.8"]))
    db = kube_store.create(claim())
    lock = Allocation.of("lan", kube_store.list(NICClaim)[1].ips[0] - 1, "blue", db.reference)
    kube_store.create(lock)
    with contextlib.suppress(Unreadable):  # The write happens, and its reply is the damage.
        kube_store.update_status(db.with_status(addresses=("192.0.2.777/24",), vxnet="lan"))
    exported = podnic("export")
    assert (exported.status, names(exported.out)) == (1, ["lan", "blue", "sound"])
    assert "NICClaim default/db cannot be read: status.addresses.0" in exported.err
    assert_the_address_stays_taken(podnic, kube_store)
