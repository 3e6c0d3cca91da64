"""podnic release."""

import pytest

from podnic.ipam.claiming import claims
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from tests.support.commands import hold
from tests.support.objects import claim, pool, vxnet
from tests.support.terminals import on_terminal


def holders(store):
    return {c.name: c.status.holder and c.status.holder.node for c in store.list(NICClaim)}


@pytest.fixture
def held(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(), claim(ips=["192.0.2.7"]))
    return hold(sqlite_store)


def test_releasing_a_node_ends_its_holds_and_no_other(podnic, store):
    podnic.apply(
        *(vxnet(), pool(), claim("kept", "kube-system", ips=["192.0.2.7"])),
        *(claim("passing", ips=["192.0.2.8"], retain="never"), claim("other", pools=["blue"])),
    )
    hold(store, "kept", namespace="kube-system")
    hold(store, "passing")
    hold(store, "other", node="b")
    shown = podnic.ok("release --node a --force")
    assert "kube-system/kept (192.0.2.7/24) is held by pod web on node a" in shown
    assert holders(store) == {"kept": None, "other": "b"}
    kept = store.get(NICClaim, "kept", "kube-system").status
    assert (kept.addresses, kept.fence.reason, kept.fence.node) == (
        ("192.0.2.7/24",),
        "Forced",
        "a",
    )
    assert store.get(Allocation, "lan.192-0-2-8") is None
    assert [each.address for each in store.get(IPPool, "blue").status.suspects] == ["192.0.2.8"]
    assert "nothing to release" in podnic.ok("release --node a --force")


def test_without_force_it_only_shows(podnic, sqlite_store, held):
    result = podnic("release db")
    assert (result.status, "192.0.2.7" in result.out, "--force" in result.err) == (1, True, True)
    for line in ("release --force", "release db --node a --force", "release --node typo --force"):
        podnic.refuses(line)
    assert sqlite_store.get(NICClaim, "db", "default") == held


def test_the_daemons_variable_does_not_widen_a_release(podnic, sqlite_store, held, monkeypatch):
    podnic.apply(claim("other", pools=["blue"]))
    hold(sqlite_store, "other")
    monkeypatch.setenv("PODNIC_NODE", "a")
    podnic.ok("release db --force")
    podnic.refuses("release --force")
    assert holders(sqlite_store) == {"db": None, "other": "a"}


def test_releasing_a_deleted_claim_finishes_its_deletion(podnic, sqlite_store, held):
    podnic.ok("delete claim db")
    podnic.ok("release db --force")
    assert sqlite_store.list(NICClaim) == sqlite_store.list(Allocation) == []
    assert sqlite_store.get(IPPool, "blue").status.suspects


@pytest.mark.parametrize(("answer", "status", "holder"), [("", 1, "a"), ("y", 0, None)])
def test_a_terminal_is_asked_first(sqlite_store, held, answer, status, holder):
    with on_terminal("release", "db", "--force") as terminal:
        assert "192.0.2.7" in terminal.read_until("[y/N]")
        assert terminal.answer(answer) == status
    assert holders(sqlite_store) == {"db": holder}


def test_yes_does_not_ask(sqlite_store, held):
    with on_terminal("release", "db", "--force", "--yes") as terminal:
        assert "[y/N]" not in terminal.read_until("db released")


def test_a_hold_that_began_during_the_question_survives(sqlite_store, held):
    with on_terminal("release", "db", "--force") as terminal:
        terminal.read_until("[y/N]")
        claims.release(sqlite_store, held.key, Hold.on(held))
        hold(sqlite_store, node="b")
        assert terminal.answer("y") == 1
        terminal.read_until("changed after it was shown")
    assert holders(sqlite_store) == {"db": "b"}
