"""A closed pool's addresses are its own, whichever other pool covers them."""

import itertools

import pytest

from podnic.ipam.allocation.rivals import Exhausted
from podnic.ipam.claiming.user_claims import bind_ahead
from podnic.model.errors import InvalidRequest
from tests.support.objects import claim, pool, span, vxnet

BY_NAME = {"namespaces": ["bank"]}
BY_LABEL = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "bank"}}}
NUMBERS = itertools.count()


def create(store, *items):
    for item in (vxnet(), vxnet("twin"), vxnet("far", macvlan={"parent": "eth1"}), *items):
        store.create(item)


def bind(store, namespace, in_pool, **spec):
    wanted = store.create(claim(f"c{next(NUMBERS)}", namespace, pools=[in_pool], **spec))
    return bind_ahead(store, wanted).ips[0].packed[-1]


def drain(store, namespace, in_pool):
    given = []
    with pytest.raises(Exhausted):  # noqa: PT012
        for _ in range(20):
            given.append(bind(store, namespace, in_pool))
    return sorted(given)


@pytest.mark.parametrize(
    ("wide", "narrow", "expected"),
    [
        ({}, BY_NAME, [1, 4]),
        ({}, BY_LABEL, [1, 4]),
        ({}, {**BY_NAME, "vxnet": "twin"}, [1, 4]),
        ({}, {**BY_NAME, "paused": True, "retain": "a typo"}, [1, 4]),
        ({"namespaces": ["shop", "bank"]}, BY_NAME, [1, 4]),
        ({}, {**BY_NAME, "vxnet": "far"}, [1, 2, 3, 4]),
        ({"namespaces": ["shop"]}, {"namespaces": ["shop"]}, [1, 2, 3, 4]),
    ],
)
def test_a_wider_pool_passes_over_them(sqlite_store, wide, narrow, expected):
    create(sqlite_store, pool(ranges=span(1, 4), **wide), pool("own", ranges=span(2, 3), **narrow))
    assert drain(sqlite_store, "shop", "blue") == expected


def test_only_its_namespaces_may_ask_for_them(sqlite_store):
    create(sqlite_store, pool(), pool("own", ranges=span(2, 4), **BY_NAME))
    with pytest.raises(InvalidRequest, match=r"192\.0\.2\.2 belongs to pool own, which is closed"):
        bind(sqlite_store, "shop", "blue", ips=["192.0.2.2"])
    assert bind(sqlite_store, "bank", "blue", ips=["192.0.2.2"]) == 2
    assert drain(sqlite_store, "bank", "own") == [3, 4]


def test_an_open_pool_inside_a_closed_one_says_why_it_has_nothing(sqlite_store):
    create(sqlite_store, pool(ranges=span(2, 3)), pool("own", **BY_NAME))
    with pytest.raises(InvalidRequest, match="every address of pool blue belongs to a closed pool"):
        bind(sqlite_store, "shop", "blue")


def test_two_tenants_may_be_given_the_same_range(sqlite_store):
    ours = pool(ranges=span(1, 2), namespaces=["shop"])
    create(sqlite_store, ours, pool("own", ranges=span(1, 2), **BY_NAME))
    assert {bind(sqlite_store, "shop", "blue"), bind(sqlite_store, "bank", "own")} == {1, 2}
