"""One network under two names, and forced releases: no second pod answers for an address."""

import json

import pytest

from podnic.lab.fabric import GATEWAY_V4
from podnic.model.base import find_condition
from podnic.model.objects.vxnet import VxNet
from podnic.store.protocol import despite_conflicts
from tests.faults.rig import Rig
from tests.support.node.site import inspect
from tests.support.objects import pool, span, vxnet
from tests.support.waiting import eventually

ADDRESS = "192.0.2.50"
GREEN = {"config": {"pools": ["green"]}}


@pytest.fixture(params=["sqlite", "kubernetes"])
def rig(request):
    with Rig(request.getfixturevalue("rbac") if request.param == "kubernetes" else None) as made:
        made.network(ranges=span(50, 50))
        yield made


def green(on="other"):
    return pool("green", vxnet=on, gateway=GATEWAY_V4, ranges=span(50, 50))


def condition(rig, name, kind):
    return find_condition(rig.store.get(VxNet, name).status.conditions, kind)


def test_a_second_name_for_the_link_gives_no_address_twice(rig):
    a, b = rig.start("a", "b")
    first, second = rig.pod("first"), rig.pod("second")
    a.add(first, args={"PODNIC_CLAIM": "db"}).checked()
    a.delete(first).checked()
    rig.apply(vxnet("other", mtu=1400), green())
    assert "pool green is full" in b.add(second, **GREEN).message

    rig.start_controller()
    assert "VxNet other" in eventually(lambda: condition(rig, "lan", "SharesWire")).message
    assert "VxNet lan" in eventually(lambda: condition(rig, "other", "SharesWire")).message
    rig.podnic("delete", "claim", "db")
    eventually(lambda: b.add(second, **GREEN).ok)
    assert rig.who_answers(ADDRESS) == "second"


def test_nodes_find_out_that_two_link_names_are_one_link(rig):
    rig.start_controller()
    a = rig.start("a")
    a.host.run("ip", "link", "property", "add", "dev", "eth0", "altname", "uplink")
    rig.apply(vxnet("other", macvlan={"parent": "uplink"}), green())
    eventually(lambda: rig.store.get(VxNet, "lan").status.same_wire == ("other",))
    assert condition(rig, "lan", "SubnetsOverlap") is None

    moved = vxnet(macvlan={"parent": "eth7"}).spec
    despite_conflicts(lambda: rig.store.update(rig.store.get(VxNet, "lan").replace(spec=moved)))
    eventually(lambda: condition(rig, "lan", "SubnetsOverlap"))
    assert condition(rig, "lan", "SharesWire") is None


def test_where_the_wire_is_unknown_it_is_asked_before_every_use(rig):
    rig.apply(vxnet("other", macvlan={"parent": "nic0"}), green())
    a, b = rig.start("a", "b", nics=1)
    b.host.run("ip", "link", "set", "nic0", "up")
    first, second = rig.pod("first"), rig.pod("second")
    kept = {**GREEN, "args": {"PODNIC_CLAIM": "db"}}
    b.add(second, **kept).checked()
    assert "answers for it" in a.add(first).message
    b.delete(second).checked()

    a.add(first).checked()
    assert "answers for it" in b.add(second, **kept).message
    assert rig.who_answers(ADDRESS) == "first"


def test_two_that_ask_the_wire_at_once_do_not_both_start(rig):
    rig.apply(vxnet("other", macvlan={"parent": "nic0"}), green())
    a, b = rig.start("a", "b", nics=1)
    b.host.run("ip", "link", "set", "nic0", "up")
    first, second = rig.pod("first"), rig.pod("second")
    for _ in range(3):
        calls = [a.begin("ADD", first), b.begin("ADD", second, **GREEN)]
        assert sum(call.wait().ok for call in calls) <= 1
        a.delete(first).checked()
        b.delete(second).checked()


def test_separate_wires_share_a_range(rig):
    rig.apply(vxnet("other", macvlan={"parent": "spur"}), green())
    a = rig.start("a")
    a.host.run("ip", "link", "add", "spur", "up", "type", "bridge")
    first, second = rig.pod("first"), rig.pod("second")
    assert a.add(first).checked().addresses == a.add(second, **GREEN).checked().addresses
    a.delete(second).checked()
    rig.sampler.duplicates.clear()


def replace_the_pool(rig):
    rig.podnic("delete", "pool", "blue")
    rig.apply(green("lan"))


def overlap_it(rig):
    rig.apply(green("lan"))


def rename_the_network(rig):
    rig.apply(vxnet("other"), green())


@pytest.mark.parametrize("edit", [overlap_it, replace_the_pool, rename_the_network])
def test_after_a_forced_release_every_way_to_the_address_probes(rig, edit):
    a, b = rig.start("a", "b")
    old, new = rig.pod("old"), rig.pod("new")
    a.add(old).checked()
    a.kill()
    rig.podnic("release", "--node", "a", "--force")
    edit(rig)
    for _ in range(2):
        assert "if that is on node a, power it off" in b.add(new, **GREEN).message
    assert rig.who_answers(ADDRESS) == "old"

    old.close()
    eventually(lambda: b.add(new, **GREEN).ok)
    assert rig.who_answers(ADDRESS) == "new"


def test_the_marks_are_read_from_the_server_after_the_address_is_locked(rbac):
    with Rig(rbac) as rig:
        rig.network()
        a = rig.start("a")
        start = rbac.audit.mark()
        a.add(rig.pod()).checked()

        def asked():
            found = (each for each in rbac.audit.requests(since=start) if "daemon" in each.user)
            steps = [(each.verb, each.resource) for each in found]
            return ("update", "nicclaims/status") in steps and steps

        steps = eventually(asked)
        locked = steps.index(("create", "allocations"))
        assert ("list", "vxnets") in steps[locked : steps.index(("update", "nicclaims/status"))]


@pytest.mark.parametrize("is_down", [True, False])
def test_a_vxnet_outlasts_its_deletion_while_a_node_may_use_an_address(rig, is_down):
    a, old = rig.start("a"), rig.pod("old")
    a.add(old).checked()
    if is_down:
        a.kill()
    rig.podnic("release", "--node", "a", "--force")
    rig.podnic("delete", "pool", "blue")
    said = rig.podnic("delete", "vxnet", "lan")
    if is_down:
        assert f"node a may still use {ADDRESS}" in said
        a.start()
    rig.start_controller()
    eventually(lambda: not rig.store.list(VxNet))
    assert rig.who_answers(ADDRESS) is None


def test_apply_and_doctor_warn_of_a_wire_in_doubt(rig, tmp_path):
    a = rig.start("a", nics=1)
    path = tmp_path / "other.json"
    items = (vxnet("other", macvlan={"parent": "nic0"}), green())
    path.write_text("\n---\n".join(json.dumps(each.to_wire()) for each in items))
    assert "vxnet/other: subnet 192.0.2.0/24 is also on VxNet lan" in rig.podnic(
        "apply", "-f", path
    )
    warnings = [each for each in inspect(a, "Diagnose").findings if each.level == "warning"]
    assert {each.subject for each in warnings} >= {"wire of VxNet lan", "wire of VxNet other"}


def test_get_and_explain_count_a_twins_addresses_as_taken(rig):
    rig.start("a").add(rig.pod("first")).checked()
    rig.apply(vxnet("other", mtu=1400), green())
    assert "taken on VxNet lan, which is the same wire" in rig.podnic("explain", ADDRESS)
    header, row = (line.split() for line in rig.podnic("get", "pool", "green").splitlines())
    assert row[header.index("FREE")] == "0"
