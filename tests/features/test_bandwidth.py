"""Bandwidth limits. At the lowest rate a bucket hardly refills, so no test needs a clock."""

import itertools
import socket
from contextlib import suppress

import pytest

from tests.support.node import services
from tests.support.node.services import cluster_ips
from tests.support.waiting import eventually

SENT, SIZE = 80, 1000
BUCKET = 30
"""Bucket and queue hold 12 of these. The rest is what 7 s would add."""
PORTS = itertools.count(9000)


def limited(direction, rate=20_000):
    """As containerd writes it."""
    return {
        "runtimeConfig": {"bandwidth": {f"{direction}Rate": rate, f"{direction}Burst": 2**32 - 1}}
    }


def passed(sender, address, receiver):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with (
        sender.socket(family, socket.SOCK_DGRAM) as out,
        receiver.socket(family, socket.SOCK_DGRAM) as into,
    ):
        into.bind(("", port := next(PORTS)))
        for _ in range(SENT):
            out.sendto(bytes(SIZE), (address, port))
        into.settimeout(10)
        count = len([into.recv(SIZE)])
        into.settimeout(0.1)
        with suppress(TimeoutError):
            while count < SENT and into.recv(SIZE):
                count += 1
        return count


@pytest.mark.parametrize("kind", ["macvlan", "device", "guarded"])
@pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])
def test_each_direction_is_limited_on_the_nic_and_the_side_link(datapath, kind, family):
    a, b = datapath.start("--service-source=pod")
    deaf = datapath.run(a, "deaf", kind, **limited("Ingress"))
    mute = datapath.run(a, "mute", kind, **limited("Egress"))
    far = datapath.run(b, "far")
    services.proxy(a.host, {1: far.ips})

    for other, address in ((far, far.ips[family]), (a.host, a.ips[family])):
        assert passed(deaf, address, other) == SENT
        assert passed(other, mute.ips[family], mute) == SENT
        assert passed(other, deaf.ips[family], deaf) <= BUCKET
        assert passed(mute, address, other) <= BUCKET
    assert passed(deaf, cluster_ips(1)[family], far) == SENT

    a.delete(mute, **mute.options).checked()
    assert mute.link_names() == ["lo"]


def test_a_removed_limit_comes_back(datapath):
    a, b = datapath.start()
    mute, far = datapath.run(a, "mute", **limited("Egress")), datapath.run(b, "far")
    a.check(mute, mute.added, **mute.options).checked()

    for damage in (
        "qdisc del dev eth0 clsact",
        f"qdisc del dev out{mute.link('eth0').index:08x} root",
    ):
        repairs = a.log().count("put back")
        mute.run("tc", *damage.split())
        eventually(lambda repairs=repairs: a.log().count("put back") > repairs)
        assert passed(mute, far.ips[0], far) <= BUCKET


@pytest.mark.parametrize("rate", [19_999, 35 * 10**9])
def test_a_rate_that_cannot_be_kept_is_refused(lan, rate):
    lan.network()

    refused = lan.nodes[0].add(lan.pod(), config=limited("Egress", rate))

    assert "kubernetes.io/egress-bandwidth" in refused.message
    assert lan.allocated() == []
