"""podnic transfer, also when it is killed before and after each of its writes."""

import signal

import pytest

from podnic.ipam.allocation import orphans
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from tests.faults.forked import Forked
from tests.faults.matrix import run_cases, traps_around
from tests.faults.rig import Rig
from tests.support.commands import hold
from tests.support.objects import claim, pool, reservation, span, vxnet

ADDRESS, MAC = "192.0.2.50", "02:00:00:00:ab:53"
COMMAND = "transfer db --to-namespace kube-public --to-name vip"


@pytest.fixture
def _db(podnic):
    six = pool("six", subnet="2001:db8::/64")
    podnic.apply(vxnet(), pool(), six, claim(pools=["blue", "six"], ips=[ADDRESS], mac=MAC))


@pytest.mark.usefixtures("_db")
@pytest.mark.parametrize("waiting", [None, {}, {"ips": [ADDRESS]}], ids=["new", "empty", "asking"])
def test_addresses_and_mac_go_over_and_a_second_run_changes_nothing(podnic, store, waiting):
    before = store.get(NICClaim, "db", "default").status
    if waiting is not None:
        store.create(claim("vip", "kube-public", **waiting))
    assert "dry run" in podnic.ok(f"{COMMAND} --dry-run")
    assert store.get(NICClaim, "db", "default")

    for _ in range(2):
        assert "to claim/kube-public/vip (192.0.2.50/24, 2001:db8::" in podnic.ok(COMMAND)

    (after,) = store.list(NICClaim)
    assert (after.status.addresses, after.status.mac) == (before.addresses, MAC)
    assert [each.owner for each in store.list(Allocation)] == [after.reference] * 3
    assert waiting is None or after.spec == claim(**waiting).spec


@pytest.mark.usefixtures("_db")
@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda podnic, store: hold(store), "held by pod web on node a"),
        (lambda podnic, _: podnic.apply(pool(namespaces=["default"])), "closed to namespace"),
        (lambda podnic, _: podnic.apply(pool(paused=True)), "paused"),
        (lambda podnic, _: podnic.apply(reservation("kept", 50, namespace="default")), "reserved"),
        (lambda podnic, _: podnic.apply(claim("vip", "kube-public", pools=["blue"])), "exists"),
        (lambda _, store: store.create(claim("vip", "kube-public", ips=["192.0.2.9"])), "asks for"),
    ],
)
def test_a_refusal_changes_nothing(podnic, sqlite_store, prepare, words):
    prepare(podnic, sqlite_store)
    before = sqlite_store.list(NICClaim), sqlite_store.list(Allocation)

    assert words in podnic.refuses(COMMAND)
    assert (sqlite_store.list(NICClaim), sqlite_store.list(Allocation)) == before


@pytest.mark.usefixtures("_db")
def test_a_wrong_name_is_told(podnic, kube_store):
    assert "did you mean db?" in podnic.refuses("transfer dbb --to-name vip")
    assert "create it first" in podnic.refuses("transfer db --to-namespace nowhere")
    assert "metadata.name" in podnic.refuses("transfer db --to-name VIP")
    assert "--to-namespace" in podnic.refuses("transfer db")
    assert [each.name for each in kube_store.list(NICClaim)] == ["db"]


@pytest.mark.usefixtures("_db")
def test_a_fence_goes_with_the_address(podnic, sqlite_store):
    hold(sqlite_store)
    podnic.ok("release db --force")

    podnic.ok(COMMAND)

    assert ADDRESS in [each.address for each in sqlite_store.get(VxNet, "lan").status.suspects]


class Stage:
    def __init__(self, rig):
        self.rig, self.third = rig, rig.pod("third")
        rig.network(ranges=span(50, 50))
        self.node = rig.start("a")

    def play(self, trap=None):
        """Returns the command's writes, or None if it was killed."""
        rig, node, pod = self.rig, self.node, self.rig.pod("owner")
        node.add(pod, args={"PODNIC_CLAIM": "db", "MAC": MAC}).checked()
        node.delete(pod).checked()
        log, env = rig.fabric.directory / "transfer.log", {"PODNIC_STORE": rig.store.url}
        command = Forked(rig.fabric.neighbour, COMMAND.split(), log, env, trap, reports=True)
        steps = command.disarm_at_exit()
        assert command.wait() == (0 if steps is not None else -signal.SIGKILL), log.read_text()

        for lock in rig.store.list(Allocation):  # As the controller would.
            orphans.free_if_orphan(rig.store, lock)
        for wishes in ({}, {"IP": ADDRESS}):
            assert not node.add(self.third, args=wishes, config={"timeoutSeconds": 1}).ok
        rig.podnic(*COMMAND.split())
        wishes = {"K8S_POD_NAMESPACE": "kube-public", "PODNIC_EXISTING_CLAIM": "vip"}
        added = node.add(pod, args=wishes).checked()
        assert (added.addresses, added.mac, len(rig.claims())) == ([ADDRESS], MAC, 1)

        node.delete(pod).checked()
        pod.close()
        rig.podnic("delete", "claim", "kube-public/vip")
        assert rig.allocated() == []
        return steps


def test_a_crash_at_any_write_lets_no_third_in_and_the_same_command_finishes(full):
    with Rig() as rig:
        stage = Stage(rig)
        cases = traps_around(stage.play())
        assert len(cases) >= 16
        run_cases(cases, lambda trap: stage.play(trap) is None, sample=None if full else 6, seed=17)


@pytest.mark.usefixtures("_db")
def test_a_new_claim_of_the_old_name_is_not_said_to_be_transferred(podnic):
    podnic.ok(COMMAND)
    podnic.apply(claim(pools=["blue"]))

    assert "the present one is another" in podnic.refuses(COMMAND)


@pytest.mark.usefixtures("_db")
def test_an_address_that_its_pool_no_longer_offers_stays_with_its_claim(podnic, sqlite_store):
    podnic.apply(pool(ranges=span(1, 9)))
    assert "edit the pool" in podnic.refuses(COMMAND)

    moved = sqlite_store.get(IPPool, "blue").with_metadata(finalizers=())
    sqlite_store.delete(sqlite_store.update(moved))
    far = vxnet("far", macvlan={"parent": "eth1"})
    moved = sqlite_store.get(IPPool, "six").with_metadata(finalizers=())
    sqlite_store.delete(sqlite_store.update(moved))
    podnic.apply(far, pool(vxnet="far"), pool("six", vxnet="far", subnet="2001:db8::/64"))
    assert "now on VxNet far" in podnic.refuses(COMMAND)
