"""Which VxNets count as one wire, and that those never give out the same address."""

from ipaddress import ip_address

import pytest

from podnic.ipam.allocation.rivals import Exhausted, Taken
from podnic.ipam.claiming.user_claims import bind_ahead
from podnic.ipam.selection.catalog import Catalog
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.nic_node import Reach
from tests.support.objects import claim, pool, span, vxnet

RACK_1, RACK_2 = (
    {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [rack]}]}}
    for rack in ({"key": "rack", "operator": "In", "values": [name]} for name in "12")
)
ETH1 = {"macvlan": {"parent": "eth1"}}
CARDS = {"device": {"match": {"name": "nic*"}}}
BOTH = [Reach(name="lan"), Reach(name="other")]


def relation(ours, theirs, reaches=(), subnet="192.0.2.128/25"):
    pools = [pool(), pool("green", vxnet="other", subnet=subnet)]
    catalog = Catalog(pools, [vxnet(**ours), vxnet("other", **theirs)], reaches)
    one, other = catalog.wire("lan"), catalog.wire("other")
    assert (bool(one.same), bool(one.unknown)) == (bool(other.same), bool(other.unknown))
    return "same" if one.same else "unknown" if one.unknown else "separate"


@pytest.mark.parametrize(
    ("ours", "theirs", "reaches", "expected"),
    [
        ({}, {"mtu": 1400}, [], "same"),
        ({}, RACK_1, [], "same"),
        (RACK_1, RACK_1, [], "same"),
        (CARDS, CARDS, [], "same"),
        ({"wire": "x"}, {"wire": "x", **ETH1}, [], "same"),
        ({"wire": "x"}, {"wire": "y"}, [], "same"),
        (RACK_1, RACK_2, [BOTH], "same"),
        ({}, ETH1, [[Reach(name="lan"), Reach(name="other", link="eth0")]], "same"),
        (RACK_1, RACK_2, [BOTH[:1], BOTH[1:]], "unknown"),
        ({}, ETH1, [BOTH], "unknown"),
        ({}, CARDS, [BOTH], "unknown"),
        ({"wire": "x"}, ETH1, [], "unknown"),
        ({"wire": "x"}, {"wire": "y", **ETH1}, [], "separate"),
        ({}, {"qingcloud": {"id": "vxnet-1"}}, [], "separate"),
    ],
)
def test_what_two_vxnets_with_overlapping_subnets_are(ours, theirs, reaches, expected):
    assert relation(dict(ours), dict(theirs), reaches) == expected


@pytest.mark.parametrize("subnet", ["198.51.100.0/24", "2001:db8::/64", "a typo"])
def test_without_an_overlap_there_is_no_doubt(subnet):
    assert relation({}, dict(ETH1), subnet=subnet) == "separate"


def test_a_wire_takes_in_the_neighbours_of_its_neighbours():
    vxnets = [vxnet(), vxnet("second", wire="x"), vxnet("third", wire="x", **ETH1)]
    assert Catalog([], vxnets).wire("lan").same == ("second", "third")


@pytest.fixture(params=["sqlite_store", "kube_store"])
def store(request):
    return request.getfixturevalue(request.param)


def two_names(store, last=4, **other):
    for item in (vxnet(), vxnet("other", **other)):
        store.create(item)
    store.create(pool(ranges=span(1, last)))
    store.create(pool("green", vxnet="other", ranges=span(1, last)))


def bind(store, name, in_pool, catalog=None, **spec):
    return bind_ahead(store, store.create(claim(name, pools=[in_pool], **spec)), catalog=catalog)


def test_one_wire_gives_each_address_once(store):
    two_names(store)
    given = [bind(store, f"c{n}", ("blue", "green")[n % 2]).ips[0] for n in range(4)]
    assert sorted(map(str, given)) == [f"192.0.2.{n}" for n in range(1, 5)]
    for name in ("blue", "green"):
        with pytest.raises(Exhausted, match="is full"):
            bind(store, f"late-{name}", name)
    assert len(store.list(Allocation)) == 4


@pytest.mark.parametrize("asked", [{"ips": ["192.0.2.2"]}, {"mac": "02:00:00:00:00:07"}], ids=str)
def test_one_wire_refuses_what_its_other_name_has_given(store, asked):
    two_names(store)
    bind(store, "first", "blue", **asked)
    with pytest.raises(Taken, match="is taken by claim default/first"):
        bind(store, "second", "green", **asked)


def test_of_two_that_ask_at_once_at_most_one_gets_it(store, monkeypatch):
    two_names(store)
    create = store.create

    def overtaken(item, **options):
        if isinstance(item, Allocation) and item.spec.vxnet == "lan":
            bind(store, "quick", "green", ips=["192.0.2.2"])
        return create(item, **options)

    monkeypatch.setattr(store, "create", overtaken)
    with pytest.raises(Taken, match=r"lan and other are one wire.*claim default/quick"):
        bind(store, "slow", "blue", ips=["192.0.2.2"])


def test_wires_that_may_be_separate_share_an_address_only_as_a_last_resort(store):
    two_names(store, last=2, **ETH1)
    first = bind(store, "first", "blue").ips
    assert bind(store, "second", "green").ips != first
    assert bind(store, "third", "green").ips == first
    assert bind(store, "fourth", "blue", ips=["192.0.2.1", "192.0.2.2"]).ips[0] in {
        ip_address("192.0.2.1"),
        ip_address("192.0.2.2"),
    } - set(first)
