"""Which annotations of a started pod have had no effect."""

import pytest

from podnic.node.status.ignored_annotations import complaints


@pytest.mark.parametrize(
    ("key", "served", "words"),
    [
        ("podnic.io/pool.net2", ["eth0"], "gives this pod only eth0"),
        ("podnic.io/claim.eth1", ["eth0", "net1"], "only eth0, net1"),
        ("podnic.io/ip", ["net1"], "attach eth0 through podnic"),
        ("podnic.io/retain", [], "no interface"),
        ("podnic.io/ips", [], "write podnic.io/ip"),
        ("podnic.io/colocate-with.net1", ["net1"], "write podnic.io/colocate-with"),
        ("podnic.com/ip", ["eth0"], "write podnic.io/ip"),
        ("podnic/ip", ["eth0"], "write podnic.io/ip"),
        ("PODNIC.IO/ip", ["eth0"], "write podnic.io/ip"),
        ("podnik.io/pool", ["eth0"], "write podnic.io/pool"),
    ],
)
def test_each_gets_one_complaint_with_the_fix(key, served, words):
    (complaint,) = complaints({key: "x"}, served)
    assert key in complaint
    assert words in complaint


def test_a_bare_annotation_loses_to_one_for_eth0():
    (complaint,) = complaints({"podnic.io/pool": "a", "podnic.io/pool.eth0": "b"}, ["eth0"])
    assert "podnic.io/pool.eth0 counts first" in complaint


def test_what_counts_or_is_not_ours_gets_none():
    ours = ("podnic.io/ip", "podnic.io/pool.net1", "podnic.io/colocate-with", "podnic.io/woken-at")
    others = ("podman.io/ip", "checksum/podnic", "prometheus.io/port")
    assert list(complaints(dict.fromkeys((*ours, *others), "x"), ["eth0", "net1"])) == []
