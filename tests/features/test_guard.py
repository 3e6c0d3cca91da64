"""`guard`: what a pod with NET_ADMIN cannot undo, and a guard's own life."""

import shutil
import signal
import socket

import pytest

from podnic.lab import traffic
from podnic.net.netns import pinning
from tests.support.node.datapath import CLIENT, answers, from_each, state_of
from tests.support.node.wire import Tap
from tests.support.waiting import eventually

both = pytest.mark.parametrize("kind", ["guarded", "guarded-device"])


@both
def test_the_address_moves_with_its_mac_and_nothing_is_left(datapath, kind):
    a, b = datapath.start()
    before = state_of(a.host)
    old = datapath.run(a, "old", kind, claim="db")
    assert answers(datapath.fabric.client, old.ips) == from_each("old", CLIENT)
    assert old.link_names() == ["eth0", "lo"]
    assert old.link("eth0").mac == old.added.mac == datapath.rig.claim().status.mac
    assert datapath.rig.claim().status.holder.nic.provider.startswith("guarded-")

    a.delete(old, **old.options).checked()
    assert old.nft("list ruleset") == ""
    new = datapath.run(b, "new", kind, claim="db")

    assert (new.ips, new.added.mac) == (old.ips, old.added.mac)
    assert answers(datapath.fabric.client, old.ips) == from_each("new", CLIENT)
    assert (a.guards(), old.link_names()) == ([], ["lo"])
    eventually(lambda: state_of(a.host) == before)


@both
def test_a_pod_cannot_send_as_another_whatever_it_changes(datapath, kind):
    a, _ = datapath.start()
    pod, others = datapath.run(a, "web", kind), ("192.0.2.222", "2001:db8::222")
    neighbour, tap = datapath.fabric.neighbour, Tap(datapath.fabric.neighbour, "eth0")
    pod.ip(f"address add {others[0]}/24 dev eth0", f"address add {others[1]}/64 dev eth0 nodad")
    targets = neighbour.ipv4, neighbour.ipv6

    for target, forged, own in zip(targets, others, pod.ips, strict=True):
        family = socket.AF_INET6 if ":" in target else socket.AF_INET
        with neighbour.socket(family, socket.SOCK_DGRAM) as listener:
            listener.bind((target, 9))
            listener.settimeout(10)
            for source in (forged, own):
                traffic.ask(pod, target, 9, source=(source, 0), timeout=0.01)
            assert listener.recvfrom(1)[1][0] == own
    pod.ip("link add link eth0 name twin address 02:00:00:00:00:99 up type macvlan")
    pod.ip("address add 192.0.2.223/24 dev twin")
    pod.run("ping", "-c1", "-W0.2", "-Itwin", targets[0], check=False)

    assert "02:00:00:00:00:99" not in tap.senders()


def test_a_paused_daemons_lease_fences_a_pod_that_fights_it(datapath):
    a, _ = datapath.start(leaseSeconds=5)
    pod, client = datapath.run(a, "web", "guarded"), datapath.fabric.client
    assert answers(client, pod.ips) == from_each("web", CLIENT)

    a.process.send_signal(signal.SIGSTOP)
    pod.nft("flush ruleset")
    pod.ip(f"address replace {pod.ips[0]}/24 dev eth0 valid_lft forever preferred_lft forever")

    eventually(lambda: traffic.ask(client, pod.ips[0], timeout=0.3) is None)
    tap = Tap(datapath.fabric.neighbour, "eth0")

    def is_silent():
        targets = (*CLIENT, *a.ips, datapath.fabric.neighbour.ipv4)
        replies = [traffic.ask(pod, target, timeout=0.1) for target in targets]
        assert (pod.added.mac in tap.senders(), replies) == (False, [None] * len(targets))
        return True

    eventually(is_silent)
    a.process.send_signal(signal.SIGCONT)
    eventually(lambda: traffic.ask(client, pod.ips[0], timeout=0.3))
    eventually(lambda: traffic.ask(a.host, pod.ips[0], timeout=0.3))


@both
def test_it_outlives_the_daemon_and_its_journal(datapath, kind):
    a, _ = datapath.start()
    pod = datapath.run(a, "web", kind)

    a.kill()
    assert answers(datapath.fabric.client, pod.ips) == from_each("web", CLIENT)
    shutil.rmtree(a.state_dir)
    a.start()

    eventually(lambda: datapath.rig.attachments(a))
    assert answers(datapath.fabric.client, pod.ips) == from_each("web", CLIENT)
    a.delete(pod, **pod.options).checked()
    assert (a.guards(), datapath.rig.allocated(), pod.link_names()) == ([], [], ["lo"])
    assert traffic.ask(datapath.fabric.client, pod.ips[0], timeout=0.3) is None


@both
def test_a_dead_sandbox_takes_its_guard_along(datapath, kind):
    a, _ = datapath.start()
    before = a.host.link_names()

    datapath.run(a, "web", kind).close()

    eventually(lambda: (a.guards(), datapath.rig.allocated()) == ([], []))
    eventually(lambda: a.host.link_names() == before)


def test_an_unmounted_guard_frees_nothing_while_it_lives(datapath):
    a, _ = datapath.start()
    pod = datapath.run(a, "web", "guarded")
    (guard,) = a.guards()

    with guard.open():
        pinning.unpin(guard)
        a.restart()
        a.check(pod, pod.added, **pod.options).checked()
        assert answers(datapath.fabric.client, pod.ips) == from_each("web", CLIENT)

    eventually(lambda: datapath.rig.allocated() == [])
    assert pod.addresses() == set()


def test_a_recreated_parent_gives_the_guard_its_link_back(datapath):
    a, _ = datapath.start(sourceCheck=True)
    pod = datapath.run(a, "web", "guarded")

    a.host.ip("link del eth0")
    datapath.fabric.add_nics(a.host, "eth0")
    a.host.ip("link set eth0 up")

    eventually(lambda: traffic.ask(datapath.fabric.client, pod.ips[0], timeout=0.3))
    eventually(lambda: a.check(pod, pod.added, **pod.options).ok)
