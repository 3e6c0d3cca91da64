"""podnic migrate whereabouts, on a real API server."""

import json

import pytest

from podnic.model.kube import multus
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from tests.migrate.test_migrations import go_back, state
from tests.support.migration import (
    definition,
    populate,
    running,
    whereabouts_network,
    whereabouts_records,
)
from tests.support.objects import span, vxnet

ROUTED = {"gateway": "192.0.2.1", "routes": [{"dst": "198.51.100.0/24"}]}
DB = ("StatefulSet", "db")


def on_lan(name, *ips, asks=(), network="lan", node="a", **options):
    selection = json.dumps([{"name": network, **({"ips": asks} if asks else {})}])
    shown = {"eth0": ("overlay", "10.244.0.5"), "net1": (f"default/{network}", *ips)}
    annotations = {multus.NETWORKS: selection}
    return running(name, node, networks=shown if ips else None, annotations=annotations, **options)


@pytest.fixture
def cluster(foreign_crds, migrate, kube_store):
    kube_store.create(vxnet())
    return lambda *documents: populate(foreign_crds, documents)


def held(store):
    return {str(ip): claim for claim in store.list(NICClaim) for ip in claim.ips}


def test_ranges_and_live_addresses_are_taken_over(cluster, migrate, kube_store):
    bounds = {"range": "192.0.2.10-192.0.2.99/24", "exclude": ["192.0.2.16/30", "192.0.2.40"]}
    cluster(
        whereabouts_network(**bounds, **ROUTED),
        whereabouts_network("copy", "kube-public", **bounds, **ROUTED),
        whereabouts_network("six", range=None, ipRanges=[{"range": "2001:db8::1/64"}]),
        definition("other", {"type": "bridge"}),
        whereabouts_records({10: "db-0", 11: "gone", 12: "db-0", 13: "starting", 14: "fixed-0"}),
        on_lan("db-0", "192.0.2.10", owner=DB),
        on_lan("unrecorded", "192.0.2.20"),
        on_lan("starting"),
        on_lan(
            "fixed-0", "192.0.2.14", "192.0.2.40", asks=["192.0.2.40/24"], owner=(DB[0], "fixed")
        ),
    )

    status, output = migrate("whereabouts")

    assert status == 0, output
    lan, six = kube_store.list(IPPool)
    assert (lan.name, six.name, six.spec.subnet) == (
        "default.lan",
        "default.six.v6",
        "2001:db8::/64",
    )
    assert lan.spec.to_wire() == {
        "vxnet": "lan",
        "subnet": "192.0.2.0/24",
        "ranges": span(10, 99),
        **ROUTED,
        "exclusions": span(16, 19) + span(40, 40),
    }
    claims = held(kube_store)
    assert sorted(int(each.rpartition(".")[2]) for each in claims) == [10, 13, 14, 20, 40]
    retained = {ip: each.name for ip, each in claims.items() if each.retained}
    assert retained == {"192.0.2.10": "db-0.lan.net1", "192.0.2.40": "fixed-0.lan.net1"}
    assert "192.0.2.11, recorded for pod default/gone, is free" in output
    assert "net1 has another" in output
    assert "nothing to migrate" in migrate("whereabouts")[1]


def test_two_networks_with_one_range_need_a_vxnet_each(cluster, foreign_crds, migrate, kube_store):
    kube_store.create(vxnet("far", macvlan={"parent": "eth1"}))
    cluster(
        whereabouts_network(),
        whereabouts_network("far", network_name="far"),
        on_lan("here", "192.0.2.10"),
        on_lan("there", "192.0.2.10", network="far"),
    )
    assert "is in use twice" in migrate("whereabouts")[1]
    assert "the pools are default.far" in migrate("whereabouts", "--pool-vxnet=far=far")[1]
    assert "move one of them" in migrate("whereabouts", "--pool-vxnet=default.far=far")[1]
    assert kube_store.list(IPPool) == []

    foreign_crds.api.delete("Pod", "there", gracePeriodSeconds=0)
    cluster(on_lan("there", "192.0.2.10", network="far", node="b"))
    assert migrate("whereabouts", "--pool-vxnet=default.far=far")[0] == 0

    found = {each.status.holder.pod: each.status.vxnet for each in kube_store.list(NICClaim)}
    assert found == {"here": "lan", "there": "far"}


def test_every_fault_is_named_and_nothing_is_written(cluster, migrate, writes):
    twice = [{"range": "198.51.100.0/24"}]
    faulty = {
        "ipam.range: '192.0.2.0' is no CIDR": whereabouts_network("a", range="192.0.2.0"),
        "ipam.exclude: 'x'": whereabouts_network("b", exclude=["x"]),
        "ipam.ipRanges: an interface": whereabouts_network("c", ipRanges=twice),
        "ipam.addresses": whereabouts_network("d", addresses=[{"address": "192.0.2.9/24"}]),
        "ipam.range: is missing": whereabouts_network("e", range=""),
        "default/f: spec.config is broken": definition("f", '{"ipam": {"type": "whereabouts"'),
        "ipam: exclude": whereabouts_network("g", exclude="192.0.2.9"),
        "no range of that family": whereabouts_network("i", routes=[{"dst": "::/0"}]),
        "spec.gateway": whereabouts_network("h", gateway="10.0.0.1"),
        "Whereabouts' IPPool kube-system": whereabouts_records({999: "web"}),
    }
    cluster(*faulty.values())
    writes.sent.clear()

    status, output = migrate("whereabouts")

    assert (status, writes.sent) == (1, [])
    assert [words for words in faulty if words not in output] == []


def test_a_dry_run_writes_nothing_and_a_killed_run_is_finished_by_the_next(
    cluster, foreign_crds, migrate, kube_store, writes
):
    cluster(whereabouts_network(), on_lan("db-0", "192.0.2.10", owner=DB))
    writes.sent.clear()
    assert "adopt 192.0.2.10/24" in migrate("whereabouts", "--dry-run")[1]
    assert writes.sent == []
    migrate("whereabouts")
    unbroken, count = state(kube_store), len(writes.sent)

    for limit in range(1, count):
        go_back(foreign_crds)
        writes.sent.clear()
        writes.limit = limit
        with pytest.raises(writes.Killed):
            migrate("whereabouts")
        writes.limit = None
        assert all(each.spec.paused for each in kube_store.list(IPPool))
        assert migrate("whereabouts")[0] == 0
        assert state(kube_store) == unbroken
