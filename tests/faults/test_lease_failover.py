"""Rules 12 to 15 with real daemons, a real controller and the kernel's own timers."""

import signal
import socket
from contextlib import suppress

import pytest

from podnic.lab import traffic
from podnic.model.objects.nic_node import NICNode
from tests.faults.boundaries import Step, Trap
from tests.faults.invariants import await_settled
from tests.faults.rig import SERVICES, Rig
from tests.support.controller import events
from tests.support.node.site import named
from tests.support.node.wire import Tap
from tests.support.waiting import eventually

LEASE_SECONDS = 8
PAUSES = {
    "paused-before-guard": Step("kernel", "net.nftables._commit"),
    "paused-before-address": Step("kernel", "net.interfaces.assign"),
}
SILENT = ["killed", *PAUSES, "unwanted"]
"""Each is a node, with a pod and a claim of that name. Nobody comes for the last one's claim."""


@pytest.fixture(scope="module")
def lapsed():
    """Every node but `healthy` has fallen silent, and the controller has ended its term."""
    with Rig() as rig:
        rig.network(ipv6=True, leaseSeconds=LEASE_SECONDS)
        rig.start_controller()
        rig.node = {node.name: node for node in rig.start("healthy", *SILENT)}
        rig.old = {name: rig.pod(name) for name in rig.node}
        rig.added = {
            name: node.add(rig.old[name], config=SERVICES, **named(name)).checked()
            for name, node in rig.node.items()
        }
        rig.lifetimes = lifetimes(rig.old["killed"])
        for name, step in PAUSES.items():
            rig.node[name].process.arm(Trap("before", step, signal.SIGSTOP))
        for name in ("killed", "unwanted"):
            rig.node[name].kill()
        rig.had_address_when_fenced = {}

        def all_are_fenced():
            for name in SILENT:
                if not rig.claim(name).status.holder:
                    rig.had_address_when_fenced.setdefault(name, bool(rig.old[name].addresses()))
            return len(rig.had_address_when_fenced) == len(SILENT)

        eventually(all_are_fenced, timeout=90, interval=0.05)
        yield rig


def lifetimes(pod):
    found = pod.show("address show eth0 scope global")[0]["addr_info"]
    return [each["valid_life_time"] for each in found if each]


def can_send(rig, name):
    """Whether a raw frame of the pod's reaches its node's switch port."""
    tap = Tap(rig.fabric.switch, rig.fabric.port_of(rig.node[name].host))
    mac = rig.added[name].mac
    with rig.old[name].socket(socket.AF_PACKET, socket.SOCK_RAW) as raw, suppress(OSError):
        raw.sendto(b"\xff" * 6 + bytes.fromhex(mac.replace(":", "")) + bytes(48), ("eth0", 0))
    return mac in tap.senders()


def test_the_kernel_has_silenced_a_pod_before_its_hold_ends(lapsed):
    assert [each <= LEASE_SECONDS for each in lapsed.lifetimes] == [True, True]
    assert lapsed.had_address_when_fenced == dict.fromkeys(SILENT, False)
    assert [can_send(lapsed, name) for name in SILENT] == [False] * len(SILENT)
    assert {lapsed.claim(name).status.fence.reason for name in SILENT} == {"LeaseExpired"}


def test_a_healthy_node_keeps_its_pod_for_longer_than_the_lease(lapsed):
    assert lapsed.store.get(NICNode, "healthy").status.term == 0
    assert lapsed.claim("healthy").status.epoch == 1
    eventually(lambda: can_send(lapsed, "healthy"))
    assert [lapsed.who_answers(ip) for ip in lapsed.added["healthy"].addresses] == ["healthy"] * 2


@pytest.mark.parametrize("name", ["killed", *PAUSES])
def test_the_address_fails_over_and_the_returning_node_never_speaks_for_it(lapsed, name):
    rig, node, first = lapsed, lapsed.node[name], lapsed.added[name]
    second = rig.node["healthy"].add(rig.pod("new"), **named(name)).checked()
    assert (second.addresses, second.mac) == (first.addresses, first.mac)

    tap = Tap(rig.fabric.switch, rig.fabric.port_of(node.host))
    with traffic.Stream(rig.fabric.client, first.addresses[0]) as stream:
        if name == "killed":
            node.start()
        else:
            assert node.process.status("State") == "T"
            node.process.send_signal(signal.SIGCONT)
        eventually(lambda: rig.old[name].link_names() == ["lo"] and stream.replies)
    assert (stream.speakers(), first.mac in tap.senders()) == (["new"], False)
    assert [rig.who_answers(address) for address in first.addresses] == ["new"] * 2
    if name == "paused-before-address":
        # The request was already made, so the address is back for a moment, behind the guard.
        rig.sampler.close()
        rig.sampler.duplicates -= {each for each in rig.sampler.duplicates if name in each}


def test_a_lapsed_pod_whose_claim_nobody_took_comes_back_with_its_routes(lapsed):
    rig, node, added = lapsed, lapsed.node["unwanted"], lapsed.added["unwanted"]
    node.start()
    eventually(lambda: node.check(rig.old["unwanted"], added).ok)
    assert [rig.who_answers(address) for address in added.addresses] == ["unwanted"] * 2
    status = rig.claim("unwanted").status
    assert (status.holder.term, status.epoch, status.fence) == (1, 2, None)


@pytest.mark.full
def test_a_store_outage_that_outlasts_the_lease_costs_the_pod_its_network_until_it_ends(kube_rig):
    rig = kube_rig
    rig.network(leaseSeconds=5)
    a = rig.start("a")
    pod, options = rig.bound_pod("web", a)
    (address,) = a.add(pod, **options).checked().addresses
    rig.cut_off(a.host)
    eventually(lambda: not pod.addresses())
    rig.connect(a.host)
    eventually(lambda: rig.who_answers(address, timeout=0.2) == "web")
    (event,) = eventually(lambda: events(rig.store, "LeaseRenewedLate"))
    assert "eth0 had no network" in event.message
    await_settled(rig)


def test_a_node_whose_last_leased_pod_has_left_is_not_taken_for_dead(rig):
    rig.network(leaseSeconds=5)
    rig.start_controller()
    a, pod = rig.start("a"), rig.pod()
    a.add(pod).checked()
    a.delete(pod).checked()
    eventually(lambda: rig.store.get(NICNode, "a").status.lease_seconds == 0)
    assert rig.store.get(NICNode, "a").status.term == 0
