"""A daemon makes a pod's claim before its ADD, and whatever comes between costs no address."""

import pytest

from podnic.ipam.allocation import orphans
from podnic.ipam.claiming import claims
from podnic.lab.fabric import GATEWAY_V4
from tests.faults.invariants import await_settled
from tests.faults.rig import Rig
from tests.support.objects import pool, span
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def site(rbac):
    with Rig(rbac) as rig:
        rig.network()
        rig.apply(pool("green", gateway=GATEWAY_V4, ranges=span(200, 249)))
        rig.start_controller()
        rig.start("a")
        yield rig


class Coming:
    """A pod that is bound to a node which has served one before, and has had no ADD yet."""

    def __init__(self, rig, name):
        self.node = rig.nodes[0]
        earlier, options = rig.bound_pod(f"before-{name}", self.node)
        self.node.add(earlier, **options).checked()
        self.node.delete(earlier, **options).checked()
        await_settled(rig)
        self.pod, self.options = rig.bound_pod(name, self.node)
        [self.address] = eventually(rig.allocated)
        [self.claim] = rig.claims()

    def add(self, **config):
        return self.node.add(self.pod, config=config, **self.options).checked().addresses[0]


@pytest.fixture
def coming(site):
    made = Coming(site, f"pod-{len(site.fabric.sandboxes())}")
    yield made
    await_settled(site)
    made.node.delete(made.pod).checked()
    await_settled(site)
    assert site.allocated() == []


def test_its_add_then_makes_one_request(site, coming):
    audit, status = site.apiserver.audit, coming.claim.status
    assert (status.holder, status.addresses) == (None, ())

    def asked():
        ours = ("nicclaims", "nicclaims/status", "allocations")
        found = (each for each in audit.requests(since=start) if "podnic-daemon" in each.user)
        return [(each.verb, each.resource) for each in found if each.resource in ours]

    start = 0
    eventually(lambda: asked()[-1] == ("create", "allocations"))
    start = audit.mark()
    assert coming.add() == coming.address
    assert eventually(asked) == [("update", "nicclaims/status")]
    assert site.who_answers(coming.address) == coming.pod.name


def test_a_config_that_names_another_pool_has_the_last_word(site, coming):
    address = coming.add(pools=["green"])
    assert site.claims()[0].status.pools == ("green",)
    assert site.allocated() == [address]


def test_a_pool_that_was_closed_meanwhile_is_refused(site, coming):
    site.edit_pool(namespaces=["other"])
    try:
        refused = eventually(lambda: refusal_of(coming))
    finally:
        site.edit_pool(namespaces=[])
    assert "closed to namespace default" in refused
    site.force_delete(coming.pod)


def refusal_of(coming):
    """Until its watch has heard of an edit, a daemon goes by the pool as it was."""
    added = coming.node.add(coming.pod, **coming.options)
    coming.node.delete(coming.pod).checked()
    return added.message


def test_an_address_that_was_freed_and_given_away_is_not_used(site, coming):
    claims.remove(site.store, coming.claim)
    orphans.free_orphans_of(site.store, coming.claim.uid)
    rival, options = site.bound_pod("rival", coming.node, ip=coming.address)
    coming.node.add(rival, **options).checked()

    assert coming.add() != coming.address
    assert site.who_answers(coming.address) == "rival"
    coming.node.delete(rival).checked()


def test_the_next_daemon_adopts_it(coming):
    coming.node.kill()
    coming.node.start()
    assert coming.add() == coming.address


@pytest.mark.parametrize("daemon_dies", [False, True])
def test_it_goes_with_a_pod_that_never_starts(site, coming, daemon_dies):
    if daemon_dies:
        coming.node.kill()
    site.force_delete(coming.pod)
    eventually(lambda: site.allocated() == site.claims() == [])
    if daemon_dies:
        coming.node.start()
