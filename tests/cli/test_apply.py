"""podnic apply and podnic delete, with no controller running."""

import pytest

from podnic.ipam.claiming import claims
from podnic.model.base import FINALIZER, now
from podnic.model.lifecycle import holds
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.kinds import KINDS
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from tests.support.commands import hold, manifest
from tests.support.objects import claim, pool, vxnet

ONLY_ONE = [{"startIP": "192.0.2.7", "endIP": "192.0.2.7"}]
DB = claim(ips=["192.0.2.7"], mac="02:00:00:00:00:07")


def everything(store):
    return [item for kind in KINDS for item in store.list(kind)]


def test_apply_creates_then_changes_only_what_differs(podnic, store):
    assert podnic.apply(DB, pool().with_status(used=9), vxnet()).splitlines() == [
        "vxnet/lan created",
        "pool/blue created",
        "claim/default/db created (192.0.2.7/24)",
    ]
    before, held = store.get(IPPool, "blue"), hold(store)
    assert (before.status.used, before.metadata.finalizers) == (None, (FINALIZER,))
    assert held.status.mac == "02:00:00:00:00:07"
    assert podnic.apply(vxnet(), pool(), DB.with_spec(retain="30m")).splitlines() == [
        "vxnet/lan unchanged",
        "pool/blue unchanged",
        "claim/default/db configured (192.0.2.7/24)",
    ]
    after = store.get(NICClaim, "db", "default")
    assert (after.spec.retain, after.status) == ("30m", held.status)
    assert store.get(IPPool, "blue") == before


def test_apply_reads_files_directories_and_stdin_together(podnic, sqlite_store, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "pool.json").write_text(manifest(pool()))
    (tmp_path / "more" / "README").write_text("not a manifest")
    (tmp_path / "net.yaml").write_text(manifest(vxnet()))
    nowhere = manifest(claim(namespace="", pools=["blue"]))
    podnic.ok(f"apply -f - -f {tmp_path}/more -f {tmp_path}/net.yaml -n shop", nowhere)
    assert sqlite_store.get(NICClaim, "db", "shop").status.pools == ("blue",)


def test_every_fault_is_listed_and_nothing_is_written(podnic, sqlite_store):
    bad = manifest(vxnet(), pool(gateway="10.0.0.1"), claim(retain="sometimes"))
    first, second = podnic.refuses("apply -f -", bad).splitlines()
    assert first.startswith("podnic: stdin:1: IPPool blue: spec.gateway: 10.0.0.1 is outside")
    assert second.startswith("podnic: stdin:1: NICClaim db: spec.retain:")
    assert "vxnet/lan created (dry run)" in podnic.ok("apply -f - --dry-run", manifest(vxnet()))
    assert everything(sqlite_store) == []


@pytest.mark.parametrize(
    ("items", "complaint"),
    [
        ([pool(vxnet="other")], "spec.vxnet: cannot change from lan"),
        ([pool(subnet="2001:db8::/64")], "spec.subnet: cannot change from IPv4"),
        ([vxnet(device={"match": {"name": "x"}})], "provider cannot change from macvlan"),
        ([claim(ips=["192.0.2.8"])], "spec.ips: the claim has 192.0.2.7; to renumber"),
        ([claim(ips=["192.0.2.7", "2001:db8::7"])], "spec.ips: the claim has 192.0.2.7"),
        ([claim(mac="02:00:00:00:00:08")], "spec.mac: the claim has 02:00:00:00:00:07"),
        ([claim(pools=["red"])], "spec.pools: the claim is in blue"),
        ([claim("x", ips=["192.0.2.7"])], "spec.ips: 192.0.2.7 is taken by claim default/db"),
        ([claim("x", pools=["blue"], mac=DB.spec.mac)], "spec.mac: 02:00:00:00:00:07 is taken"),
        ([claim("x", ips=["10.0.0.1"])], "spec.ips: 10.0.0.1 is outside every pool"),
        ([claim(name, ips=["192.0.2.9"]) for name in "xy"], "taken by claim default/x, which is"),
    ],
)
def test_what_cannot_work_in_this_store_is_refused_whole(podnic, sqlite_store, items, complaint):
    podnic.apply(vxnet(), pool(), DB)
    before = everything(sqlite_store)
    assert complaint in podnic.refuses("apply -f -", manifest(vxnet("innocent"), *items))
    assert everything(sqlite_store) == before


def test_a_missing_namespace_is_found_before_the_first_write(podnic, kube_store):
    complaint = podnic.refuses("apply -f -", manifest(vxnet(), claim(namespace="nowhere")))
    assert "kubectl create namespace nowhere" in complaint
    assert everything(kube_store) == []


def test_a_claim_that_cannot_be_bound_yet_is_kept_with_a_warning(podnic, sqlite_store):
    early = manifest(claim("early", pools=["blue"]))
    assert "pool blue does not exist" in podnic("apply -f -", early).err
    result = podnic(
        "apply -f -", manifest(claim("any", pools=["blue"]), vxnet(), pool(ranges=ONLY_ONE), DB)
    )
    assert result.status == 0
    assert result.err.startswith(
        "podnic: claim/default/any: it has no address yet: pool blue is full"
    )
    podnic.apply(pool())
    assert "claim/default/early unchanged (192.0.2." in podnic.ok("apply -f -", early)


def test_only_a_cluster_keeps_labels_that_the_file_does_not_have(podnic, store):
    podnic.apply(vxnet().with_metadata(labels={"theirs": "x", "podnic.io/ours": "x"}))
    podnic.apply(vxnet().with_metadata(labels={"new": "x"}))
    kept = {"theirs"} if store.has_cluster else set()
    assert store.get(VxNet, "lan").metadata.labels.keys() == {"new", "podnic.io/ours", *kept}


def test_delete_says_what_keeps_an_object_and_finishes_the_chain(podnic, store):
    podnic.apply(vxnet(), pool(), DB)
    assert "stays while pool blue is on it" in podnic.ok("delete vxnet lan")
    assert "such as 192.0.2.7" in podnic.ok("delete pool/blue")
    assert "podnic delete claim default/db" in podnic.refuses("delete alloc lan.192-0-2-7")
    assert len(podnic.ok("delete claim default/db").splitlines()) == 3
    assert everything(store) == []


def test_a_held_claim_outlives_delete_even_without_its_finalizer(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(), DB)
    held = sqlite_store.update(hold(sqlite_store).with_metadata(finalizers=()))
    assert "stays while pod web on node a holds it" in podnic.ok("delete claim db")
    assert "is being deleted" in podnic("apply -f -", manifest(DB)).err
    podnic.ok("delete pool blue")
    assert len(sqlite_store.list(Allocation)) == 2
    claims.release(sqlite_store, held.key, Hold.on(held))
    assert podnic.apply(pool()) == "pool/blue created\n"
    assert not sqlite_store.get(IPPool, "blue").deleting


def test_deleting_a_fenced_claim_leaves_its_address_suspect(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(), DB)
    sqlite_store.update_status(holds.fence(hold(sqlite_store), "Forced", now()))
    podnic.ok("delete claim db")
    [suspect] = sqlite_store.get(IPPool, "blue").status.suspects
    assert (suspect.address, suspect.node) == ("192.0.2.7", "a")


def test_one_wrong_name_deletes_nothing(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(), pool("green"), claim(namespace="shop"))
    assert "IPPool blu not found" in podnic.refuses("delete pool green blu")
    assert "pass -n shop" in podnic.refuses("delete claim db")
    assert len(sqlite_store.list(IPPool)) == 2
    assert podnic.ok("delete pool green blu --ignore-not-found") == "pool/green deleted\n"


def test_delete_takes_all_the_names_that_get_prints(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(), pool("green"), claim(), claim("x", "shop"), claim("y", "shop"))
    podnic.ok("delete claim/db shop/y")
    podnic.apply(claim())
    for kind in ("claims", "pools", "vxnets"):
        podnic.ok(f"delete --ignore-not-found {podnic.ok(f'get {kind} -A -o name')}")
    assert everything(sqlite_store) == []


@pytest.mark.parametrize("asks", ["pools", "ips", "restore"])
def test_the_work_of_apply_grows_with_the_file_and_no_faster(
    podnic, sqlite_store, monkeypatch, asks
):
    looks, subnet = [], IPPool.subnet.fget
    monkeypatch.setattr(IPPool, "subnet", property(lambda it: looks.append(1) or subnet(it)))

    def work(numbers):
        items = [vxnet()]
        for n in numbers:
            spec = {"pools": [f"p{n}"], "ips": [f"10.0.{n}.9"]}
            wanted = claim(f"c{n}", **(spec if asks == "restore" else {asks: spec[asks]}))
            items += [
                pool(f"p{n}", subnet=f"10.0.{n}.0/24", gateway=f"10.0.{n}.1"),
                wanted.with_metadata(
                    annotations={"podnic.io/restore": str(asks == "restore").lower()}
                ),
            ]
        looks.clear()
        assert podnic.apply(*items).count("/24)") == len(numbers)
        return len(looks)

    assert 0 < work(range(10)) * 5 > work(range(10, 50))
