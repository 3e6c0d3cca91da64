"""podnic export, and restoring its output."""

import pytest
import yaml

from podnic.ipam.claiming import user_claims
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, NICClaim
from podnic.model.objects.pool import IPPool
from tests.support.commands import hold
from tests.support.objects import claim, pool, vxnet

SIX = pool("six", subnet="2001:db8::/64")
OWN_MACS = vxnet("vf", device={"match": {"name": "vf*"}, "keepMAC": True})


def populate(podnic, store):
    """Then the pools change, so that none would hand out these addresses again."""
    podnic.ok(
        ["apply", "-f", "-", "--store", store.url],
        yaml.safe_dump_all(
            item.to_wire()
            for item in (
                *(vxnet(), OWN_MACS, pool(), SIX, pool("red", vxnet="vf")),
                claim("dual", pools=["six", "blue"]).with_metadata(labels={"y": "1e3"}),
                claim("fixed", "kube-system", pools=["blue"], mac="12:00:00:12:34:56"),
                claim("own-mac", pools=["red"], retain="30m"),
                claim("unbound"),
                claim("passing", pools=["blue"], retain="never"),
            )
        ),
    )
    workload = {"kind": "StatefulSet", "name": "web"}
    on_demand = claim("web-0.podnic.eth0", pools=["blue"], retain="workload", workload=workload)
    user_claims.bind_ahead(
        store, store.create(on_demand.with_metadata(labels={ON_DEMAND_LABEL: "true"}))
    )
    hold(store, on_demand.name)
    narrow = pool(ranges=[{"startIP": "192.0.2.254", "endIP": "192.0.2.254"}], namespaces=["x"])
    store.update(store.get(IPPool, "blue").replace(spec=narrow.spec))
    store.update(store.get(IPPool, "six").with_spec(paused=True))


def promises(store):
    return {
        each.name: (
            *(each.status.addresses, each.status.mac, each.status.pools, each.status.vxnet),
            *(each.namespace, each.metadata.labels, each.spec.workload, each.retain),
        )
        for each in store.list(NICClaim)
        if each.retained
    }


@pytest.mark.parametrize("direction", ["to kubernetes", "to sqlite"])
def test_export_restores_across_stores(podnic, sqlite_store, kube_store, direction):
    source, target = sqlite_store, kube_store
    if direction == "to sqlite":
        source, target = target, source
    populate(podnic, source)
    exported = podnic.ok(f"export --store {source.url}")
    podnic.ok(f"apply -f - --store {target.url}", exported)

    assert promises(target) == promises(source)
    assert sum(bool(addresses) for addresses, *_ in promises(target).values()) == 4
    assert len(target.list(NICClaim)) == 5
    assert not any(each.status.holder for each in target.list(NICClaim))
    assert len(target.list(Allocation)) == len(source.list(Allocation)) - 1
    assert podnic.ok(f"export --store {target.url}") == exported
    assert "configured" not in podnic.ok(f"apply -f - --store {target.url}", exported)


def test_export_has_only_what_users_write(podnic, sqlite_store):
    populate(podnic, sqlite_store)
    exported = podnic.ok("export")
    documents = {each["metadata"]["name"]: each for each in yaml.safe_load_all(exported)}
    fixed = sqlite_store.get(NICClaim, "fixed", "kube-system")
    assert documents["fixed"]["spec"] == {
        "pools": ["blue"],
        "ips": [str(fixed.ips[0])],
        "mac": "12:00:00:12:34:56",
    }
    assert "'y': '1e3'" in exported
    for document in documents.values():
        assert document.keys() <= {"apiVersion", "kind", "metadata", "spec"}
        assert document["metadata"].keys() <= {"name", "namespace", "labels", "annotations"}


def test_a_restore_can_begin_paused_and_disturbs_no_holder(podnic, sqlite_store, tmp_path):
    populate(podnic, sqlite_store)
    exported, fresh = podnic.ok("export"), f"--store sqlite:{tmp_path}/fresh.db"
    podnic.ok(f"apply -f - --paused {fresh}", exported)
    assert podnic.ok(f"get pools {fresh}").count("Paused") == 3
    podnic.ok(f"apply -f - {fresh}", exported)
    assert podnic.ok(f"export {fresh}") == exported

    before = [each.status for each in sqlite_store.list(NICClaim)]
    podnic.ok("apply -f -", exported)
    assert [each.status for each in sqlite_store.list(NICClaim)] == before


def test_the_export_of_an_empty_store_can_be_applied(podnic):
    assert podnic.ok("apply -f -", podnic.ok("export")) == ""
