"""The main job: an address and its MAC follow a pod, and never belong to two."""

from functools import partial

import pytest

from podnic.lab import traffic
from podnic.lab.node import pod_args
from podnic.lab.sampler import Sampler
from podnic.model.objects.vxnet import VxNet
from tests.support.node.site import PROVIDERS, named
from tests.support.objects import vxnet
from tests.support.waiting import eventually

AT_ONCE = 0.9
"""Seconds. After 1 s, a repeated announcement would hide that the first one was missing."""

each_provider = pytest.mark.parametrize("provider", PROVIDERS)


@each_provider
def test_addresses_and_mac_follow_the_claim_and_answer_at_once(lan, provider):
    lan.network(provider, ipv6=True)
    a, b = lan.nodes
    old, new = lan.pod("old"), lan.pod("new")
    first = a.add(old, **named("db")).checked()
    assert [lan.who_answers(address) for address in first.addresses] == ["old", "old"]

    a.delete(old).checked()
    assert old.link_names() == ["lo"]
    assert lan.claim().status.phase == "Retained"
    second = b.add(new, **named("db")).checked()

    assert (second.addresses, second.mac) == (first.addresses, first.mac)
    assert new.link("eth0").mac == first.mac
    assert [lan.who_answers(address, AT_ONCE) for address in first.addresses] == ["new", "new"]
    status = lan.claim().status
    assert (status.holder.node, status.epoch, status.history[0].node) == ("b", 2, "a")


def test_with_keep_mac_only_the_addresses_follow(lan):
    lan.network("device", ipv6=True)
    keeping = vxnet(device={"match": {"name": "nic0"}, "keepMAC": True})
    lan.store.update(lan.store.list(VxNet)[0].replace(spec=keeping.spec))
    a, b = lan.nodes
    own_macs = [node.host.link("nic0").mac for node in (a, b)]
    old, new = lan.pod("old"), lan.pod("new")
    first = a.add(old, **named("db")).checked()
    assert [lan.who_answers(address) for address in first.addresses] == ["old", "old"]
    a.delete(old).checked()
    second = b.add(new, **named("db")).checked()
    assert [first.mac, second.mac] == own_macs
    assert [lan.who_answers(address, AT_ONCE) for address in first.addresses] == ["new", "new"]


@each_provider
@pytest.mark.parametrize("successor", [0, 1], ids=["same node", "other node"])
def test_a_successor_waits_for_the_del(lan, provider, successor):
    lan.network(provider)
    a, b = lan.nodes[0], lan.nodes[successor]
    old, new = lan.pod("old"), lan.pod("new")
    (address,) = a.add(old, **named("db")).checked().addresses
    with (
        Sampler(lan.fabric.sandboxes) as sampler,
        traffic.Stream(lan.fabric.client, address) as stream,
    ):
        adding = b.begin("ADD", new, args=pod_args(new, PODNIC_CLAIM="db"))
        (waiting,) = lan.await_waiting(b)
        assert (waiting.pod, waiting.claim) == ("default/new", "default/db")
        assert eventually(lambda: lan.claim().status.wanted_by).pod == "new"
        assert new.link_names() == ["lo"]
        eventually(stream.speakers)

        a.delete(old).checked()
        assert adding.wait().checked().addresses == [address]
        eventually(lambda: stream.speakers() == ["old", "new"])
    assert sampler.duplicates == set()
    assert lan.claim().status.wanted_by is None


def test_a_second_pod_is_refused_while_the_first_lives(lan):
    lan.network()
    a, b = lan.nodes
    first, second = lan.pod("first"), lan.pod("second")
    (address,) = a.add(first, args=pod_args(first, PODNIC_CLAIM="db")).checked().addresses
    refused = b.add(second, config={"timeoutSeconds": 2}, **named("db"))
    assert refused.code == 11
    assert "claim default/db is held by pod first on node a" in refused.message
    assert "podnic release db" in refused.message
    b.delete(second).checked()
    assert (lan.who_answers(address), second.link_names()) == ("first", ["lo"])
    assert lan.claim().status.wanted_by is None


@pytest.mark.parametrize("ending", ["its caller goes away", "its own DEL arrives"])
def test_a_wait_ends_early(lan, ending):
    lan.network()
    a, b = lan.nodes
    old, new = lan.pod("old"), lan.pod("new")
    a.add(old, **named("db")).checked()
    adding = b.begin("ADD", new, **named("db"))
    lan.await_waiting(b)
    if ending == "its caller goes away":
        adding.kill()
    else:
        b.delete(new).checked()
        assert "its DEL has arrived" in adding.wait().message
    eventually(lambda: not lan.claim().status.wanted_by)
    a.delete(old).checked()
    assert (lan.claim().status.holder, lan.claim().status.epoch) == (None, 1)
    assert new.link_names() == ["lo"]


@each_provider
@pytest.mark.parametrize("successor", [0, 1], ids=["same node", "other node"])
def test_a_late_or_repeated_del_leaves_the_next_holder_alone(lan, provider, successor):
    lan.network(provider)
    a, b = lan.nodes[0], lan.nodes[successor]
    old, new = lan.pod("db-0"), lan.pod("new")
    same_pod = {"K8S_POD_NAME": "db-0", "PODNIC_RETAIN": "always"}
    first = a.add(old, args=same_pod).checked()
    a.delete(old, args=same_pod).checked()
    second = b.add(new, args=same_pod).checked()

    a.delete(old, args=same_pod).checked()
    a.delete(old, args=same_pod, env={"CNI_NETNS": ""}).checked()
    b.delete(old, args=same_pod, env={"CNI_NETNS": new.path}).checked()

    assert second.addresses == first.addresses
    assert lan.who_answers(first.addresses[0]) == "new"
    b.check(new, second).checked()


def test_one_nic_passes_straight_from_pod_to_pod(lan):
    lan.network("device")
    a = lan.nodes[0]
    before = [a.host.link(name) for name in ("nic0", "nic1")]
    pods = [lan.pod(f"p{number}") for number in range(4)]
    for pod in pods[:2]:
        a.add(pod).checked()
    refused = a.add(pods[2])
    assert (refused.code, len(lan.allocated())) == (11, 2)

    a.delete(pods[0]).checked()
    assert lan.who_answers(a.add(pods[3]).checked().addresses[0]) == "p3"
    for pod in pods:
        a.delete(pod).checked()
    after = [eventually(partial(a.host.link, name)) for name in ("nic0", "nic1")]
    assert [(x.name, x.mac, x.mtu) for x in after] == [(x.name, x.mac, x.mtu) for x in before]


def test_a_deleted_claim_stays_until_its_pod_leaves(lan):
    lan.network()
    a = lan.nodes[0]
    pod = lan.pod()
    (address,) = a.add(pod, **named("db")).checked().addresses
    lan.store.delete(lan.claim())
    assert (lan.claim().deleting, lan.who_answers(address)) == (True, "pod")
    a.delete(pod).checked()
    assert (lan.claims(), lan.allocated()) == ([], [])
