import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from podnic.features import lease
from podnic.features.service_path import ServicePath
from podnic.lab import traffic
from podnic.model.errors import TryAgain
from podnic.net import interfaces
from tests.support.node.wire import Tap
from tests.support.node.wiring import Wiring, addresses, interface, who
from tests.support.waiting import eventually

LONG = 600


def after(seconds):
    return lease.uptime() + seconds


def start_leased(wiring, config=None):
    pod = wiring.plug(config=config)
    traffic.serve(pod.lab)
    lease.guard(*pod.link, after(LONG))
    interfaces.configure(*pod.link, pod.config, lifetime=LONG)
    return pod


def lifetimes(pod):
    found = pod.lab.show("address show eth0 scope global")[0]["addr_info"]
    return [each["valid_life_time"] for each in found if each]


def shout(pod):
    """Send all that a pod can: from its link-local address, and a raw frame."""
    link = pod.lab.link("eth0")
    with pod.lab.socket(socket.AF_INET6, socket.SOCK_DGRAM) as udp, suppress(OSError):
        udp.sendto(b"!", ("ff02::1", 9, 0, link.index))
    with pod.lab.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw, suppress(OSError):
        raw.sendto(b"\xff" * 6 + bytes.fromhex(link.mac.replace(":", "")) + bytes(48), ("eth0", 0))


def is_heard(pod, tap):
    tap.senders()
    shout(pod)
    return pod.config.mac in tap.senders()


@pytest.mark.parametrize("provider", ["macvlan", "device"])
def test_at_expiry_the_link_falls_wholly_silent_and_extending_revives_it(fabric, provider):
    wiring = Wiring(fabric, provider=provider)
    pod = start_leased(wiring, interface(host_cidrs=("10.96.0.0/16", "fd00:96::/108")))
    path = ServicePath(wiring.host)
    path.attach(*pod.link, pod.config)
    tap = Tap(fabric.switch, "lan")
    eventually(lambda: is_heard(pod, tap))

    expiry = after(1.9)
    lease.extend(*pod.link, pod.config, expiry)
    eventually(lambda: not pod.lab.addresses() and lease.uptime() > expiry)

    assert not is_heard(pod, tap)
    assert who(fabric.neighbour, "192.0.2.50", timeout=0.1) is None
    assert pod.config.mac not in tap.senders()
    assert pod.lab.show("route show default") == []
    path.repair(*pod.link, pod.config)
    assert not is_heard(pod, tap)

    lease.extend(*pod.link, pod.config, after(LONG))

    for asker in (fabric.client, wiring.node):
        assert [who(asker, ip) for ip in addresses()] == ["pod"] * 2
    assert interfaces.verify(*pod.link, pod.config) + path.verify(*pod.link, pod.config) == []


def test_extending_sets_the_lifetimes_and_loses_no_packet(fabric):
    pod = start_leased(Wiring(fabric))
    answers = []

    with traffic.Worker(lambda: answers.append(who(fabric.client, "192.0.2.50"))):
        for _ in range(20):
            lease.extend(*pod.link, pod.config, after(100.9))
        eventually(lambda: answers)

    assert set(answers) == {"pod"}
    assert [50 < each <= 100 for each in lifetimes(pod)] == [True, True]


@pytest.mark.parametrize(
    ("clock_offset", "seconds_left"),
    [(3600, 0.2), (-LONG, LONG)],
    ids=["clock stepped back since", "daemon paused since"],
)
def test_either_clock_ends_the_lease(fabric, monkeypatch, clock_offset, seconds_left):
    wiring = Wiring(fabric)
    pod = start_leased(wiring, interface(host_cidrs=("10.96.0.0/16",)))
    ServicePath(wiring.host).attach(*pod.link, pod.config)
    tap = Tap(fabric.switch, "lan")
    eventually(lambda: is_heard(pod, tap))
    then = time.time_ns() + clock_offset * 10**9

    with monkeypatch.context() as patch:
        patch.setattr(lease.time, "time_ns", lambda: then)
        lease.guard(*pod.link, after(seconds_left))

    eventually(lambda: not is_heard(pod, tap))
    assert pod.lab.addresses() == set(addresses())
    for asker in (fabric.neighbour, wiring.node):
        assert who(asker, "192.0.2.50", timeout=0.1) is None

    lease.unguard(*pod.link)
    lease.unguard(*pod.link)
    eventually(lambda: is_heard(pod, tap))
    assert "podnic_lease" not in pod.lab.run("nft", "list", "tables").stdout


def test_a_lease_that_is_over_grants_nothing(fabric):
    pod = Wiring(fabric).plug()
    tap = Tap(fabric.switch, "lan")
    lease.guard(*pod.link, after(-5))
    pod.lab.ip("link set eth0 up")

    lease.extend(*pod.link, pod.config, after(0))
    shout(pod)

    assert pod.lab.addresses() == set()
    assert pod.config.mac not in tap.senders()


def test_a_pause_while_extending_lengthens_nothing(fabric, monkeypatch):
    pod = start_leased(Wiring(fabric))
    tap, link_at = Tap(fabric.switch, "lan"), pod.sandbox.link_at
    expiry = after(1.2)

    def slow(index):
        eventually(lambda: lease.uptime() > expiry)
        return link_at(index)

    pod.lab.ip("address flush dev eth0 scope global")
    monkeypatch.setattr(pod.sandbox, "link_at", slow)
    lease.extend(*pod.link, pod.config, expiry)

    assert (is_heard(pod, tap), pod.lab.addresses()) == (False, set())


def test_the_wait_for_a_carrier_counts_towards_the_first_lifetime(fabric):
    wiring = Wiring(fabric, provider="device")
    pod = wiring.plug()
    port = fabric.port_of(pod.lab)
    fabric.switch.ip(f"link set {port} down")

    with ThreadPoolExecutor() as pool:
        configuring = pool.submit(interfaces.configure, *pod.link, pod.config, lifetime=1)
        eventually(lambda: pod.lab.link("eth0").up)
        time.sleep(0.6)
        fabric.switch.ip(f"link set {port} up")

        with pytest.raises(TryAgain, match="the lease ran out"):
            configuring.result()
    assert pod.lab.addresses() == set()


def test_extending_never_undoes_silence(fabric):
    wiring = Wiring(fabric)
    pod = start_leased(wiring)

    interfaces.silence(*pod.link)
    lease.extend(*pod.link, pod.config, after(LONG))
    assert (pod.lab.addresses(), pod.lab.link("eth0").up) == (set(), False)

    wiring.provider.unplug(pod.nic, pod.sandbox)
    lease.extend(*pod.link, pod.config, after(LONG))
    lease.unguard(*pod.link)
    assert pod.lab.run("nft", "list", "tables").stdout == ""
