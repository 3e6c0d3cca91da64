"""When a claim is made before its ADD, and when it is given up again."""

from contextlib import closing
from ipaddress import ip_address

import pytest

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.claiming import early_claims
from podnic.ipam.claiming.early_claims import EarlyClaims, option_to_prepare
from podnic.ipam.selection.catalog import Catalog
from podnic.ipam.selection.claim_request import requests_of
from podnic.ipam.selection.network_request import Setting
from podnic.ipam.selection.requester import Requester, bare_namespace
from podnic.model.annotations import MADE_EARLY
from podnic.model.base import now
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import Suspect
from podnic.store.sqlite.store import SQLiteStore
from tests.support.objects import pod, pool, span, vxnet

CATALOG = Catalog(
    [
        pool(default=True),
        pool("small", ranges=span(10, 40)),
        pool("busy").with_status(used=230),
        pool("elsewhere", vxnet="other"),
        pool("cloud", vxnet="cloud"),
    ],
    [vxnet(), vxnet("other"), vxnet("cloud", qingcloud={"id": "vxnet-1"})],
)


def request(config_pools="", **annotations):
    asking = pod(annotations={f"podnic.io/{key}": text for key, text in annotations.items()})
    applicant = Requester(asking, bare_namespace("default"))
    config = [Setting("pools", "config key pools", config_pools)] if config_pools else []
    return requests_of(applicant, applicant.requested(config=config), CATALOG)[0]


@pytest.mark.parametrize(
    "annotations",
    [
        {"claim": "db"},
        {"retain": "30m"},
        {"ip": "192.0.2.7"},
        {"pool": "small"},
        {"pool": "busy"},
        {"pool": "blue,elsewhere"},
        {"pool": "cloud"},
    ],
    ids=str,
)
def test_nothing_is_guessed_that_another_pod_could_miss(annotations):
    assert option_to_prepare(request(**annotations), CATALOG) is None


@pytest.fixture
def store(tmp_path):
    with closing(SQLiteStore(tmp_path / "store.db")) as opened:
        yield opened


def made_in(store):
    early = EarlyClaims(store, Allocator(store, "a"))
    early.make(request(), option_to_prepare(request(), CATALOG))
    assert count(store) == (1, 1)
    return early


def count(store):
    return len(store.list(NICClaim)), len(store.list(Allocation))


def test_it_is_handed_over_once_and_as_stored(store):
    early = made_in(store)
    assert MADE_EARLY in store.list(NICClaim)[0].metadata.annotations
    assert early.take(request()) == (*store.list(NICClaim), store.list(Allocation))
    assert early.take(request()) is None
    early.forget(request().template.key)
    assert (early.discard_unused(coming=()), count(store)) == (None, (1, 1))


@pytest.mark.parametrize("asked", [request(pool="small"), request(config_pools="small,blue")])
def test_it_goes_if_the_pod_or_the_config_asks_for_something_else(store, asked):
    assert made_in(store).take(asked) is None
    assert count(store) == (0, 0)


def test_an_old_one_is_not_trusted_but_left_for_its_add_to_read(store, monkeypatch):
    monkeypatch.setattr(early_claims, "KEEP_SECONDS", 0)
    early = made_in(store)
    assert early.take(request()) is None
    early.discard_unused(coming={"uid-web"})
    assert count(store) == (1, 1)


def test_a_claim_that_a_preemption_made_for_the_pod_is_left_alone(store):
    theirs = store.create(request().template)
    store.create(Allocation.of("lan", ip_address("192.0.2.9"), "blue", theirs.reference))
    early = made_in(store)
    assert early.take(request()) is None
    assert (early.discard_unused(coming=()), store.list(NICClaim)) == (None, [theirs])


def test_it_goes_with_its_pod_even_after_an_add_took_it_and_failed(store):
    early = made_in(store)
    early.take(request())
    assert 0 < early.discard_unused(coming={"uid-web"}) <= early_claims.KEEP_SECONDS
    assert count(store) == (1, 1)
    assert (early.discard_unused(coming=()), count(store)) == (None, (0, 0))


def test_it_goes_if_the_add_does_not_come(store, monkeypatch):
    monkeypatch.setattr(early_claims, "KEEP_SECONDS", 0)
    assert (made_in(store).discard_unused(coming={"uid-web"}), count(store)) == (None, (0, 0))


@pytest.mark.parametrize("news", ["a forced release", "another name for the wire"])
def test_it_is_left_to_its_add_if_the_watch_was_behind(store, news):
    lan = store.create(vxnet())
    if news == "a forced release":
        addresses = (f"192.0.2.{number}" for number in range(256))
        marks = tuple(Suspect(address=each, node="b", since=now()) for each in addresses)
        store.update_status(lan.with_status(suspects=marks))
    else:
        store.create(vxnet("jumbo"))
    assert made_in(store).take(request()) is None
