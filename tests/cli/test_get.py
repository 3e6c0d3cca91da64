"""podnic get."""

import json
import signal
from datetime import timedelta

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from podnic.cli import kinds
from podnic.cli.views.usage import Usage
from podnic.model.base import Metadata, now
from podnic.model.crds.definitions import definitions
from podnic.model.objects.cloud_nic import CloudNIC, CloudNICSpec
from podnic.model.objects.kinds import DERIVED_KINDS
from podnic.model.objects.nic_node import NICNode, Reach
from tests.support.commands import hold
from tests.support.objects import claim, pool, vxnet
from tests.support.terminals import on_terminal

TEN = [{"startIP": "192.0.2.10", "endIP": "192.0.2.19"}]


def table(text):
    header, *rows = (line.split() for line in text.splitlines())
    return [dict(zip(header, row, strict=False)) for row in rows]


@pytest.fixture
def populated(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(ranges=TEN), claim(ips=["192.0.2.10"]), claim("x", "shop"))
    hold(sqlite_store)


def test_pools_show_how_full_they_are_without_a_controller(podnic, store):
    others = [claim(f"idle{n}", pools=["blue"], mac=f"02:00:00:00:00:0{n}") for n in range(2)]
    six = pool("six", subnet="2001:db8::/64", paused=True)
    podnic.apply(vxnet(), pool(ranges=TEN), pool("overlap"), six, claim(pools=["blue"]), *others)
    hold(store)
    columns = ("NAME", "USE", "HELD", "RETAINED", "FREE", "STATUS")
    assert [tuple(map(row.get, columns)) for row in table(podnic.ok("get pools"))] == [
        ("blue", "[##++++..............]", "1", "2", "7", "Ready"),
        ("overlap", "[....................]", "0", "0", "251", "Ready"),
        ("six", "[....................]", "0", "0", "1.8e+19", "Paused"),
    ]


@given(st.tuples(*[st.integers(0, 3) | st.integers(0, 2**64)] * 3).filter(any))
def test_a_bar_has_its_width_and_hides_nothing(counts):
    shares = Usage(*counts).shares(20)
    assert sum(shares) == 20
    assert [share > 0 for share in shares] == [count > 0 for count in counts]


def test_claims_by_namespace(podnic, sqlite_store, populated):
    [row] = table(podnic.ok("get claims"))
    assert [row[name] for name in ("NAME", "PHASE", "ADDRESSES", "NODE", "POD")] == [
        *("db", "Held", "192.0.2.10/24", "a", "web")
    ]
    assert [row["NAMESPACE"] for row in table(podnic.ok("get claims -A"))] == ["default", "shop"]
    assert podnic.ok("get claims -n shop -o name") == "claim/shop/x\n"
    assert podnic("get claims -n none") == (
        0,
        "",
        f"podnic: no claims in namespace none of {sqlite_store.url}; -A shows all\n",
    )


def test_json_and_yaml_are_the_stored_objects(podnic, populated):
    [item] = json.loads(podnic.ok("get claims -o json"))["items"]
    assert item["status"]["holder"]["node"] == "a"
    assert json.loads(podnic.ok("get claim db -o json")) == {"items": [item]}
    assert json.loads(podnic.ok("get cloudnics -o json")) == {"items": []}
    assert yaml.safe_load(podnic.ok("get claim/default/db -o yaml")) == item
    assert podnic.ok("apply -f -", podnic.ok("get claims -A -o yaml")).count("unchanged") == 2


def test_every_kind_has_a_wide_table_even_for_a_faulty_object(podnic, sqlite_store, populated):
    node = sqlite_store.create(NICNode(metadata=Metadata(name="a")))
    reach = (Reach(name="lan", free_nics=3),)
    sqlite_store.update_status(node.with_status(vxnets=reach, heartbeat=now()))
    sqlite_store.create(CloudNIC.named("nic", CloudNICSpec(vxnet="lan", node="b")))
    sqlite_store.create(pool("broken", subnet="nonsense"))
    expected = {
        "vxnets": ("SOURCE", "eth0"),
        "pools": ("STATUS", "InvalidSpec"),
        "claims": ("RETAIN", "always"),
        "allocations": ("CLAIM", "default/db"),
        "nodes": ("VXNETS", "lan(3)"),
        "cloudnics": ("WANTED-ON", "b"),
    }
    for kind, (column, value) in expected.items():
        assert table(podnic.ok(f"get {kind} -o wide"))[-1][column] == value


def test_nodes_show_when_they_last_reconciled(podnic, sqlite_store):
    node = sqlite_store.create(NICNode(metadata=Metadata(name="a")))
    sqlite_store.update_status(node.with_status(reconciled_at=now() - timedelta(hours=3)))
    assert table(podnic.ok("get nodes"))[0]["RECONCILED"] == "3h"


def test_every_name_that_kubectl_knows_works():
    for crd in definitions():
        names = crd["spec"]["names"]
        if names["kind"] in {kind.KIND for kind in DERIVED_KINDS}:
            continue
        for word in (crd["metadata"]["name"], names["kind"], names["plural"], *names["shortNames"]):
            assert names["kind"] == kinds.find(word).KIND


def test_wrong_kinds_and_names_get_a_suggestion(podnic, populated):
    assert "did you mean pools?" in podnic.refuses("get poools")
    assert "use one of vxnets, pools" in podnic.refuses("get all")
    assert "did you mean blue?" in podnic.refuses("get pool blu")
    assert "write default/db" in podnic.refuses("get claim shop/db")


def test_stored_text_cannot_drive_the_terminal(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(), claim(pools=["blue"]))
    hold(sqlite_store, pod="[red]\x1b[2J\n")
    for command in ("get claims", "explain db", "release db"):
        assert r"[red]\x1b[2J\n" in podnic(command).out


def test_watch_follows_a_pools_use_in_colour(podnic, populated):
    with on_terminal("get", "pools", "--watch") as terminal:
        assert "\x1b[32m██\x1b[0m" in terminal.read_until("Ready")
        podnic.apply(claim("more", pools=["blue"]))
        assert "\x1b[33m▒▒\x1b[0m" in terminal.read_until("Ready")
        podnic.apply(pool("passing", subnet="10.0.0.0/24"))
        terminal.read_until("passing")
        podnic.ok("delete pool passing")
        assert "blue" not in terminal.read_until("deleted")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait(60) == 130


def test_watch_as_json_prints_a_line_for_each_change(podnic, store):
    podnic.apply(claim("x"))
    with on_terminal("get", "claims", "-w", "-o", "json") as terminal:
        assert json.loads(terminal.read_until("\n"))["items"][0]["metadata"]["name"] == "x"
        podnic.ok("delete claim x")
        while not (change := json.loads(terminal.read_until("\n")))["deleted"]:
            pass
        assert change["deleted"][0]["metadata"]["name"] == "x"


def test_no_color_is_respected(populated):
    with on_terminal("get", "pools", NO_COLOR="1") as terminal:
        assert "[██··················]" in terminal.read_until("Ready")


@pytest.mark.parametrize(("seconds", "is_shown"), [(90, False), (120, True)])
def test_a_silent_daemon_is_a_fault(podnic, sqlite_store, seconds, is_shown):
    node = sqlite_store.create(NICNode(metadata=Metadata(name="a")))
    sqlite_store.update_status(node.with_status(heartbeat=now() - timedelta(seconds=seconds)))
    assert ("Silent" in podnic.ok("get nodes")) == is_shown
