"""The status, blocks and deletion of pools and VxNets."""

import json
from concurrent.futures import ThreadPoolExecutor

from podnic.controller.reconcilers.pools import MAX_TOTAL, Pools
from podnic.model.base import FINALIZER, set_condition
from podnic.model.objects.cloud_network import CLOUD_READY
from podnic.model.objects.nic_node import NICNode
from tests.support import objects
from tests.support.controller import (
    bound,
    by_hand,
    edit,
    events,
    fresh,
    hold,
    leading,
    network,
    nic_node,
    ready,
    reconcile,
    release,
)
from tests.support.waiting import eventually


def counts(store, pool):
    status = fresh(store, pool).status
    return status.total, status.used, status.retained


def blocks(store, pool):
    return {block.node_name: block.start_ip for block in fresh(store, pool).status.allocations}


def test_a_pool_shows_its_use_and_outlives_its_deletion_until_it_is_unused(store):
    pool = network(store, gateway="192.0.2.1")
    wide = store.create(objects.pool("wide", subnet="2001:db8::/64"))
    held, spare = hold(store, bound(store, "held")), bound(store, "spare")
    with leading(store):
        eventually(lambda: counts(store, pool) == (253, 2, 1))
        eventually(lambda: counts(store, wide) == (MAX_TOTAL, 0, 0))
        eventually(lambda: ready(store, objects.vxnet()) == ready(store, pool) == ("True", "Ready"))

        for item in (fresh(store, objects.vxnet()), pool, wide, held, spare):
            store.delete(item)
        eventually(lambda: counts(store, pool) == (253, 1, 0) and not fresh(store, wide))
        assert ready(store, pool) == ready(store, objects.vxnet()) == ("False", "Deleting")
        assert fresh(store, held).status.holder

        release(store, held)
        eventually(lambda: not any(fresh(store, each) for each in (pool, objects.vxnet())))


def test_readiness_follows_the_vxnet_a_pause_and_the_cloud(store):
    pool = store.create(objects.pool())
    with leading(store):
        eventually(lambda: ready(store, pool) == ("False", "VxNetNotFound"))
        assert fresh(store, pool).metadata.finalizers == (FINALIZER,)
        store.create(objects.vxnet())
        eventually(lambda: ready(store, pool) == ("True", "Ready"))
        edit(store, pool, lambda pool: pool.with_spec(paused=True))
        eventually(lambda: ready(store, pool) == ("False", "Paused"))

        def refused(pool):
            conditions = set_condition(pool.status.conditions, CLOUD_READY, False, "NoQuota")
            return pool.with_status(conditions=conditions)

        edit(store, pool, refused)
        eventually(lambda: ready(store, pool) == ("False", "NoQuota"))
        assert len(fresh(store, pool).status.conditions) == 2


def test_an_invalid_edit_is_named_and_erases_nothing(sqlite_store):
    store = sqlite_store
    pool = network(store, perNodeBlockSize=20)
    nic_node(store, "a")
    with leading(store):
        eventually(lambda: blocks(store, pool) == {"a": "192.0.2.1"})
        edit(store, pool, lambda pool: pool.with_spec(gateway="198.51.100.1"))
        eventually(lambda: ready(store, pool) == ("False", "InvalidSpec"))
        assert "spec.gateway" in fresh(store, pool).status.conditions[0].message
        assert (blocks(store, pool), counts(store, pool)) == ({"a": "192.0.2.1"}, (254, 0, 0))

        edit(store, objects.vxnet(), lambda vxnet: vxnet.with_spec(macvlan=None))
        edit(store, pool, lambda pool: pool.with_spec(gateway=None))
        eventually(lambda: ready(store, pool) == ("False", "VxNetNotReady"))
        assert blocks(store, pool) == {"a": "192.0.2.1"}


def test_without_a_cluster_blocks_follow_the_nicnodes(sqlite_store):
    store = sqlite_store
    pool = network(store, perNodeBlockSize=20)
    for name in "ba":
        nic_node(store, name)
    with leading(store):
        eventually(lambda: blocks(store, pool) == {"a": "192.0.2.1", "b": "192.0.2.21"})
        store.delete(store.get(NICNode, "a"))
        nic_node(store, "d")
        eventually(lambda: blocks(store, pool) == {"d": "192.0.2.1", "b": "192.0.2.21"})


def test_blocks_follow_nodes_that_join_leave_and_are_relabelled(kube_store, apiserver):
    def join(name, rack):
        metadata = {"name": name, "labels": {"rack": rack}}
        apiserver.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata})

    store = kube_store
    in_rack = {"key": "rack", "operator": "In", "values": ["r1"]}
    selector = {"nodeSelectorTerms": [{"matchExpressions": [in_rack]}]}
    pool = network(store, perNodeBlockSize=100, nodeSelector=selector)
    for name, rack in {"a": "r1", "b": "r1", "c": "r2"}.items():
        join(name, rack)
    with leading(store):
        eventually(lambda: blocks(store, pool) == {"a": "192.0.2.1", "b": "192.0.2.101"})
        join("d", "r1")
        (event,) = eventually(lambda: events(store, "NoFreeRanges"))
        assert (event.involved_object.name, "node d," in event.message) == ("blue", True)
        join("a", "r2")
        eventually(lambda: blocks(store, pool) == {"d": "192.0.2.1", "b": "192.0.2.101"})
        apiserver.api.delete("Node", "b")
        eventually(lambda: blocks(store, pool) == {"d": "192.0.2.1"})


def test_the_api_server_stores_a_thousand_nodes_blocks_in_a_tenth_of_etcds_limit(
    kube_store, apiserver
):
    def join(index):
        metadata = {"name": f"worker-{index:04}.eu-central-1.compute.example.internal"}
        apiserver.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})

    pool = network(kube_store, subnet="10.0.0.0/8", perNodeBlockSize=64)
    with ThreadPoolExecutor(4) as joining:
        list(joining.map(join, range(1000)))
    with leading(kube_store):
        eventually(lambda: len(blocks(kube_store, pool)) == 1000, timeout=120, interval=0.2)

    stored = json.dumps(apiserver.api.get("IPPool", "blue"), separators=(",", ":"))
    assert len(stored) < 1.5 * 2**20 / 10


def test_in_a_large_cluster_starting_pods_do_not_rewrite_their_pool(sqlite_store, monkeypatch):
    store = sqlite_store
    pool = network(store, subnet="10.0.0.0/8", perNodeBlockSize=64)
    for index in range(1000):
        store.create(NICNode(metadata={"name": f"node-{index}"}), durable=False)
    with by_hand(Pools, store) as pools:
        reconcile(pools, pool)
        reconcile(pools, pool)
        before = fresh(store, pool)
        assert len(before.status.allocations) == 1000

        delays = []
        eventually(lambda: pools.view.pools.get("blue") == before)
        pools.view.pools.listen(lambda old, new: None)  # Waits for the listeners before it.
        monkeypatch.setattr(pools.queue, "add", lambda key, delay=0: delays.append(delay))
        hold(store, bound(store))
        eventually(lambda: pools.view.claims_by_holder_node.count("a") and delays)
        assert min(delays) >= 60

        told = len(delays)
        reconcile(pools, pool)
        assert counts(store, pool)[1:] == (1, 0)
        eventually(lambda: len(delays) > told)
        assert min(delays) >= 60, "the controller's own write set off another"
