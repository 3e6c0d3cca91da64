"""From what hostnic stored to a plan, with no API server."""

import pytest

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.pool_choice import choose_pools
from podnic.ipam.selection.requester import Requester, bare_namespace
from podnic.migrate.cluster import ConfigMap
from podnic.migrate.findings import Faulty
from podnic.migrate.hostnic.source import HostnicIPPool, Source, VxNetPool
from podnic.migrate.hostnic.translation import takeover_of
from podnic.migrate.plan import plan
from podnic.migrate.takeover import MIGRATING
from podnic.model.annotations import HOSTNIC_IP_LIST, HOSTNIC_VXNET
from tests.support.migration import cluster_of, document, hostnic_pool, hostnic_table, running
from tests.support.objects import pod, pool, vxnet

CLOUD = vxnet("cloud", qingcloud={"id": "vxnet-one", "warmNICs": 2})
SECOND = hostnic_pool(
    "vxnet-two", cidr="172.16.4.0/24", gateway="172.16.4.1", rangeStart="", rangeEnd=""
)
TABLE = hostnic_table(
    {"Default": ["vxnet-one"], "shop": ["4100-172-16-3-0-26", "4100-172-16-3-192-26"]}
)


def planned(*documents, objects=(CLOUD,), chosen="cloud"):
    def parsed(kind):
        return [kind.model_validate(each) for each in documents if each["kind"] == kind.KIND]

    source = Source(next(iter(parsed(ConfigMap)), None), parsed(HostnicIPPool), parsed(VxNetPool))
    cluster = cluster_of(documents, objects)
    return plan(takeover_of(source, cluster, chosen), cluster)


def offered(result, namespace, **annotations):
    """The spans that a new pod's address may come from."""
    applicant = Requester(
        pod(namespace=namespace, annotations=annotations), bare_namespace(namespace)
    )
    catalog = Catalog(result.pools, [CLOUD, *result.takeover.vxnets])
    pools = choose_pools(applicant, applicant.requested(), catalog)
    return [f"{p.space.address(a)}-{p.space.address(b)}" for p in pools for a, b in p.space.spans]


def test_namespaces_keep_their_subnets_and_others_get_the_rest():
    result = planned(hostnic_pool(), SECOND, TABLE)
    assert offered(result, "shop") == ["172.16.3.2-172.16.3.63", "172.16.3.192-172.16.3.240"]
    assert offered(result, "default") == ["172.16.3.64-172.16.3.191"]
    assert offered(result, "default", **{HOSTNIC_VXNET: "vxnet-two"}) == ["172.16.4.2-172.16.4.254"]


def test_each_cloud_network_gets_a_vxnet():
    listing = {"vxnets": [{"name": "vxnet-one"}, {"name": "vxnet-new"}], "blockSize": 26}
    vxnet_pool = document("network.qingcloud.com/v1alpha1", "VxNetPool", "v-pool", spec=listing)
    result = planned(hostnic_pool(disabled=True), SECOND, vxnet_pool)
    assert [(p.spec.vxnet, p.spec.paused) for p in result.pools] == [
        ("cloud", True),
        ("vxnet-two", False),
    ]
    assert [each.to_wire() for each in result.takeover.vxnets] == [
        vxnet("vxnet-two", qingcloud={"id": "vxnet-two", "warmNICs": 2}).to_wire()
    ]
    assert any("vxnet-new of VxNetPool v-pool is left alone" in note for note in result.notes)
    from_nothing = planned(hostnic_pool(), objects=(), chosen="vxnet-one")
    assert [each.spec.qingcloud.id for each in from_nothing.takeover.vxnets] == ["vxnet-one"]


def test_live_pods_are_adopted_into_their_namespaces_pool():
    listed = {HOSTNIC_IP_LIST: '["172.16.3.5", "172.16.3.6"]'}
    options = {"namespace": "shop", "owner": ("StatefulSet", "db"), "annotations": listed}
    result = planned(
        hostnic_pool(),
        TABLE,
        running("db-0", "a", "172.16.3.6", **options),
        running("web", "a", "172.16.3.70"),
    )
    assert [each.claim.status.pools for each in result.adoptions] == [
        ("vxnet-one.shop",),
        ("vxnet-one",),
    ]
    # hostnic gave any address of the list; podnic gives the ordinal's.
    assert any("shop/db-0 (eth0 on node a) will not start again" in note for note in result.notes)


def test_without_hostnic_pools_the_vxnets_own_are_used():
    own = pool(vxnet="cloud")
    result = planned(running("web", "a", "192.0.2.9"), objects=(CLOUD, own))
    assert [each.claim.status.addresses for each in result.adoptions] == [("192.0.2.9/24",)]


def test_a_second_run_does_not_take_its_own_pause_for_the_users():
    interrupted = pool(vxnet="cloud", paused=True).with_metadata(annotations={MIGRATING: "false"})
    db = running("db-0", "a", "192.0.2.9", owner=("StatefulSet", "db"))
    result = planned(db, objects=(CLOUD, interrupted))
    assert "open pool blue" in result.actions()
    assert [note for note in result.notes if "will not start again" in note] == []


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([], "create a pool on VxNet cloud"),
        ([hostnic_pool(cidr="172.16.3")], "pool vxnet-one is invalid: spec.subnet"),
        ([hostnic_pool(rangeEnd="172.16.9.9"), TABLE], "pool vxnet-one is invalid: spec.ranges"),
        ([hostnic_pool(cidr=None)], "hostnic IPPool vxnet-one: spec: cidr"),
        ([hostnic_pool(), hostnic_table("{")], "ipam is broken JSON"),
        ([hostnic_pool(), hostnic_table({"Default": ["vxnet-x"]})], "lists vxnet-x"),
        ([hostnic_pool(), hostnic_table({"a": ["blue"]})], "not the name of a subnet"),
        ([hostnic_pool(), hostnic_table({"a": ["4100-10-0-0-0-26"]})], "in no hostnic IPPool"),
        (
            [hostnic_pool(), hostnic_table({"a": ["1-172-16-3-0-25"], "b": ["1-172-16-3-64-26"]})],
            "of namespace a overlaps 172.16.3.64/26 of namespace b",
        ),
    ],
)
def test_a_fault_is_named(documents, words):
    with pytest.raises(Faulty, match=words):
        planned(*documents)
