"""From what nv-ipam stored to a plan, with no API server."""

import json

import pytest

from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import requests_of
from podnic.ipam.selection.requester import Requester, bare_namespace
from podnic.migrate.cluster import ConfigMap
from podnic.migrate.findings import Faulty, Findings
from podnic.migrate.nv_ipam import store_files
from podnic.migrate.nv_ipam.source import NVCIDRPool, NVIPPool, Source
from podnic.migrate.nv_ipam.translation import Choices, takeover_of
from podnic.migrate.plan import plan
from podnic.migrate.sightings import NETWORK_STATUS
from podnic.model.annotations import MIGRATED_FROM
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import Allocation
from podnic.model.values import parse_ip
from tests.support.migration import (
    BLUE,
    cluster_of,
    config_map,
    document,
    node,
    nv_pool,
    running,
    store_text,
)
from tests.support.objects import claim, pod, pool, vxnet

A, B = node("a", ("192.0.2.21", "192.0.2.40")), node("b", ("192.0.2.1", "192.0.2.20"))
DB = ("StatefulSet", "db")


@pytest.fixture
def planned(tmp_path):
    def planned(*documents, objects=(), files=None, **choices):
        def parsed(kind):
            return [kind.model_validate(each) for each in documents if each["kind"] == kind.KIND]

        findings, reservations = Findings(), {}
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
            reservations[name] = store_files.read(name, tmp_path / name, findings)
        legacy = next(iter(parsed(ConfigMap)), None)
        source = Source("kube-system", legacy, parsed(NVIPPool), parsed(NVCIDRPool))
        cluster = cluster_of(documents, [vxnet(), vxnet("other"), *objects])
        chosen = Choices("lan", reservations=reservations, findings=findings, **choices)
        return plan(takeover_of(source, cluster, chosen), cluster)

    return planned


def adopted(plan):
    return {each.claim.status.addresses: each.claim for each in plan.adoptions}


def blocks(pool):
    return [(each.node_name, each.start_ip, each.end_ip) for each in pool.status.allocations]


def test_the_config_map_becomes_a_pool_with_the_annotated_blocks(planned):
    (blue,) = planned(config_map({"blue": {**BLUE, "subnet": "192.0.2.7/24"}}), A, B).pools
    assert blue.spec == pool(gateway="192.0.2.1", perNodeBlockSize=20).spec
    assert blocks(blue) == [("b", "192.0.2.1", "192.0.2.20"), ("a", "192.0.2.21", "192.0.2.40")]


def test_keys_count_in_any_letter_case_as_they_do_for_nv_ipam(planned):
    typed = {"Subnet": "192.0.2.0/24", "perNodeBlocksize": 20, "GATEWAY": "192.0.2.1"}
    text = json.dumps({"Pools": {"blue": typed}, "nodeselector": {"Rack": "r1"}})
    assert planned(config_map(text=text)).pools == (
        planned(config_map(nodeSelector={"Rack": "r1"})).pools
    )


@pytest.mark.parametrize(
    ("config", "files", "note"),
    [
        ({"nodeSelector": {"rack": " r1 "}}, {}, "pool blue: its nodeSelector matches no node"),
        ({"selector": {"rack": "r1"}}, {}, "podnic does not know selector"),
        ({}, {"a": "\r\n"}, "of node a is empty; if the node's own is not, copy it again"),
    ],
)
def test_what_looks_like_a_slip_is_noted(planned, config, files, note):
    rack = node("a", rack="r1")
    assert note in "\n".join(planned(config_map(**config), rack, files=files).notes)
    assert planned(config_map(nodeSelector={"rack": "r1"}), rack).notes == ()


@pytest.mark.parametrize(("size", "shown"), [("20", '"20"'), (20.0, "20.0")])
def test_a_value_of_the_wrong_type_is_shown(planned, size, shown):
    with pytest.raises(Faulty, match=f"perNodeBlockSize: is {shown}, and it should be a valid int"):
        planned(config_map({"blue": {**BLUE, "perNodeBlockSize": size}}))


def test_anded_labels_stay_anded(planned):
    (blue,) = planned(config_map(nodeSelector={"rack": "r1", "nic": "fast"})).pools
    matches = blue.spec.node_selector.matches
    assert matches("a", {"rack": "r1", "nic": "fast"})
    assert not matches("a", {"rack": "r1"})
    assert not matches("a", {"nic": "fast"})


def test_an_ippool_keeps_its_exclusions_routes_and_blocks(planned):
    source = nv_pool(
        blocks=[("a", "192.0.2.101", "192.0.2.200")],
        perNodeBlockSize=100,
        exclusions=[{"startIP": "192.0.2.50", "endIP": "192.0.2.50"}],
        perNodeExclusions=[{"startIndex": 1, "endIndex": 2}],
        routes=[{"dst": "10.0.0.0/8"}],
    )
    (blue,) = planned(source, node("a")).pools
    left_out = [n for n in range(1, 255) if parse_ip(f"192.0.2.{n}") not in blue.space]
    assert left_out == [1, 2, 3, 50, 102, 103]
    assert [route.dst for route in blue.spec.routes] == ["10.0.0.0/8"]
    assert blocks(blue) == [("a", "192.0.2.101", "192.0.2.200")]


def test_what_cannot_be_carried_over_is_named_and_left_alone(planned):
    huge = {"subnet": "2001:db8::/64", "gateway": "2001:db8::1"}
    result = planned(
        nv_pool(blocks=[("a", "192.0.2.22", "192.0.2.41")], novelty=1, defaultGateway=True),
        nv_pool("huge", **huge, perNodeExclusions=[{"startIndex": 0, "endIndex": 0}]),
        nv_pool("routed", kind="CIDRPool"),
        nv_pool("planted", namespace="shop"),
        node("a"),
        files={"a": store_text(("cidrpool/routed", "c1", "net1", "10.8.1.2", "x", "u"))},
    )
    assert [(each.name, blocks(each)) for each in result.pools] == [("blue", [])]
    assert result.adoptions == ()
    for words in (
        "CIDRPool kube-system/routed is left alone",
        "addresses of cidrpool/routed are left alone",
        "pool huge is left alone",
        "shop/planted is left alone",
        "does not know novelty",
        "defaultGateway holds only for eth0",
        "192.0.2.22-192.0.2.41 of node a does not fit",
    ):
        assert any(words in note for note in result.notes), words


def test_every_fault_is_named_at_once(planned):
    pools = {
        "blue": BLUE,
        "far": {**BLUE, "gateway": "10.0.0.1"},
        "shapeless": {"subnet": "10.1.0.0/24"},
        "small": {**BLUE, "perNodeBlockSize": 255},
        "taken": {**BLUE, "subnet": "192.0.0.0/16"},
        "Upper": BLUE,
    }
    with pytest.raises(Faulty) as error:
        planned(
            config_map(pools),
            nv_pool("wrong", perNodeBlockSize="many"),
            A,
            node("b", ("192.0.2.40", "192.0.2.59")),
            node("c", text="{"),
            node("d", ("192.0.3.1", "192.0.3.20")),
            running("odd", "a", annotations={NETWORK_STATUS: "[{"}),
            running("one", "a", "192.0.2.30"),
            running("two", "b", "192.0.2.30"),
            objects=[pool("taken")],
            files={"a": store_text().replace('"checksum":', '"checksum":1'), "nowhere": ""},
        )
    expected = [
        "pool far is invalid: spec.gateway",
        "pool shapeless: perNodeBlockSize",
        "pool small is invalid: perNodeBlockSize 255",
        "a different pool taken exists in podnic (see its gateway, perNodeBlockSize, subnet)",
        "pool Upper is invalid: metadata.name",
        "kube-system/wrong: spec: perNodeBlockSize",
        "of node b overlaps block 192.0.2.21-192.0.2.40 of node a",
        "node c: annotation ipam.nvidia.com/ip-blocks is broken JSON",
        "of node d: it is outside 192.0.2.0/24",
        f"pod default/odd: annotation {NETWORK_STATUS} is broken JSON",
        "192.0.2.30 is in use twice, by pod default/one",
        "of node a: its checksum is",
        "node nowhere, which does not exist",
    ]
    assert [words for words in expected if words not in str(error.value)] == []
    assert len(error.value.faults) == len(expected)


@pytest.mark.parametrize(
    ("documents", "choices", "words"),
    [
        ([config_map(text='{"pools": ')], {}, "is broken JSON"),
        ([config_map(text='{"pools": {}}')], {}, "pools: is missing or empty"),
        ([config_map(text='{"pools": {"a": 1, "a": 2}}')], {}, "'a' appears twice"),
        ([{**config_map(), "data": {}}], {}, "has no key 'config'"),
        ([config_map(), nv_pool(perNodeBlockSize=10)], {}, "differs from pool blue"),
        ([config_map()], {"pool_vxnets": {"blue": "lost"}}, "VxNet lost does not exist"),
        ([config_map()], {"pool_vxnets": {"bleu": "other"}}, "names pool bleu"),
        ([nv_pool(perNodeExclusions=[{"startIndex": 0, "endIndex": 20}])], {}, "from 0 to 19"),
        (
            [config_map(), A, B, running("web", "b")],
            {"files": {"a": store_text(("blue", "c1", "net1", "192.0.2.5", "web", "uid-web"))}},
            "which runs on b",
        ),
    ],
)
def test_a_fault_is_named(planned, documents, choices, words):
    with pytest.raises(Faulty, match=words):
        planned(*documents, **choices)


def test_a_claim_has_the_name_that_the_next_pod_will_ask_for(planned):
    definition = document("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "fast", "infra")
    definition["spec"] = {"config": json.dumps({"name": "sriov", "type": "sriov"})}
    networks = {"eth0": ("cbr0", "10.244.0.9"), "net1": ("infra/fast", "192.0.2.25", "2001:db8::5")}
    result = planned(
        nv_pool(),
        nv_pool("six", subnet="2001:db8::/64", gateway="2001:db8::1"),
        definition,
        running("db-0", "a", "10.244.0.9", owner=DB, networks=networks),
    )
    ((addresses, db),) = adopted(result).items()
    assert addresses == ("192.0.2.25/24", "2001:db8::5/64")
    assert (db.status.pools, db.retain, db.status.epoch) == (("blue", "six"), "workload", 1)
    assert db.status.holder.to_wire() == {
        "node": "a",
        "pod": "db-0",
        "podUID": "uid-db-0",
        "interface": "net1",
        "network": "sriov",
    }
    successor = pod("db-0", owner=DB, uid="next", generateName="db-")
    applicant = Requester(successor, bare_namespace("default"), None, "net1", "sriov")
    (request,) = requests_of(applicant, applicant.requested(), Catalog(result.pools, [vxnet()]))
    assert request.template.key == db.key


def test_only_live_pods_on_the_pools_are_adopted(planned):
    finished = running("done", "a", "192.0.2.22")
    finished["status"]["phase"] = "Succeeded"
    result = planned(
        config_map(),
        finished,
        running("host", "a", "192.0.2.11", spec={"hostNetwork": True}),
        running("overlay", "a", "10.244.0.2"),
        running("web-x", "a", "192.0.2.23", owner=("ReplicaSet", "web")),
        running("named", "a", "192.0.2.24", annotations={"podnic.io/claim": "mine"}),
        running("db-0", "a", "192.0.2.25", owner=DB),
    )
    claims = adopted(result)
    assert {addresses[0]: each.retain for addresses, each in claims.items()} == {
        "192.0.2.23/24": "never",
        "192.0.2.24/24": "always",
        "192.0.2.25/24": "workload",
    }
    assert claims["192.0.2.24/24",].name == "mine"
    assert claims["192.0.2.25/24",].name == "db-0.podnic.eth0"


def test_store_files_add_what_no_pod_shows(planned):
    text = store_text(
        ("blue", "c1", "eth0", "192.0.2.21", "db-0", "uid-db-0"),
        ("blue", "c0", "eth0", "192.0.2.22", "db-0", "uid-db-0"),
        ("blue", "c1", "net1", "192.0.2.23", "db-0", "uid-db-0"),
        ("blue", "c2", "eth0", "192.0.2.24", "db-0", "an-earlier-pod"),
        ("blue", "c3", "net1", "192.0.2.25", "", ""),
        ("blue", "c4", "net1", "192.0.2.5", "gone", "uid-gone"),
    )
    pods = running("db-0", "a", "192.0.2.21", owner=DB), running("web", "b", "192.0.2.5")
    result = planned(config_map(), A, B, *pods, files={"a": text})
    found = {
        addresses[0]: (each.status.holder.container_id, each.name if each.retained else "")
        for addresses, each in adopted(result).items()
    }
    assert found == {
        "192.0.2.21/24": ("c1", "db-0.podnic.eth0"),
        "192.0.2.22/24": ("c0", ""),
        "192.0.2.23/24": ("c1", "db-0.blue.net1"),
        "192.0.2.24/24": ("c2", ""),
        "192.0.2.25/24": ("c3", ""),
        "192.0.2.5/24": ("", ""),
    }
    assert all(each.claim.problems() == [] for each in result.adoptions)
    assert any("192.0.2.5 goes to pod default/web" in note for note in result.notes)
    assert any("no store file was given for node b," in note for note in result.notes)


def test_a_static_pod_is_not_taken_for_gone(planned):
    mirror = running("etcd-a", "a", annotations={"kubernetes.io/config.hash": "abc"})
    text = store_text(("blue", "c1", "net1", "192.0.2.21", "etcd-a", "abc"))
    (adoption,) = planned(config_map(), A, mirror, files={"a": text}).adoptions
    assert adoption.claim.status.holder.pod_uid == "uid-etcd-a"


def test_one_subnet_on_two_vxnets_is_told_apart_by_blocks(planned):
    result = planned(
        nv_pool("left", blocks=[("a", "192.0.2.1", "192.0.2.20")]),
        nv_pool("right", blocks=[("b", "192.0.2.1", "192.0.2.20")]),
        running("one", "a", "192.0.2.5"),
        running("two", "b", "192.0.2.5"),
        pool_vxnets={"right": "other"},
    )
    assert [each.claim.status.vxnet for each in result.adoptions] == ["lan", "other"]


def test_what_podnic_already_has_is_respected(planned):
    def bound(name, address):
        created = claim(name).with_metadata(uid=name)
        allocation = Allocation.of("lan", parse_ip(address), "blue", created.reference)
        return holds.bind(created, "lan", {f"{address}/24": "blue"}, ""), allocation

    documents = config_map(), running("db-0", "a", "192.0.2.25", owner=DB)
    rival, allocation = bound("rival", "192.0.2.25")
    with pytest.raises(Faulty, match="belongs to claim default/rival"):
        planned(*documents, objects=[rival, allocation])
    assert len(planned(*documents, objects=[allocation]).adoptions) == 1

    result = planned(*documents, objects=bound("db-0.podnic.eth0", "192.0.2.99"))
    assert [each.claim.retain for each in result.adoptions] == ["never"]
    assert any("keeps its address only until it stops" in note for note in result.notes)


def test_an_address_with_no_name_left_for_its_claim_is_a_fault(planned):
    documents = config_map(), running("web", "a", "192.0.2.25")
    [usual] = planned(*documents).adoptions
    names = (usual.claim.name, "adopted.lan.192-0-2-25")
    taken = [holds.bind(claim(name), "lan", {"192.0.2.99/24": "blue"}, "") for name in names]
    with pytest.raises(Faulty, match=r"claim default/adopted\.lan\.192-0-2-25 is in other use"):
        planned(*documents, objects=taken)


def test_a_migrated_pool_is_the_users_to_edit(planned):
    edited = pool(default=True).with_metadata(annotations={MIGRATED_FROM: "nv-ipam"})
    late = running("late", "a", "192.0.2.9")
    for documents in ([nv_pool(), late], [late]):
        result = planned(*documents, objects=[edited])
        assert (result.pools, list(adopted(result))) == ((), [("192.0.2.9/24",)])
