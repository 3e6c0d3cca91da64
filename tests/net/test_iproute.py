import errno
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyroute2 import NetlinkDumpInterrupted

from podnic.net.netlink import addresses, iproute, links, routes
from podnic.net.netlink.framing import KernelError
from podnic.providers import passthrough
from tests.support.node.wiring import Wiring, interface
from tests.support.waiting import eventually


@pytest.fixture
def wiring(fabric):
    return Wiring(fabric, provider="device", nics=1)


def test_the_nodes_socket_is_opened_once_for_all_threads(wiring, monkeypatch):
    opened, real = [], iproute.IPRoute
    monkeypatch.setattr(iproute, "IPRoute", lambda **options: opened.append(1) or real(**options))

    def names(_):
        found = wiring.host.iproute.call("list links", lambda route: route.get_links())
        return sorted(each.get("ifname") for each in found)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(names, range(16))) == [wiring.node.link_names()] * 16
    wiring.plug()

    assert len(opened) == 1


@pytest.mark.parametrize("ending", ["unplugged", "refused", "read"])
def test_a_sandbox_is_not_kept_alive(wiring, ending, request):
    gc.disable()  # A socket that only the collector closes would keep it for a long time.
    request.addfinalizer(gc.enable)
    pod = wiring.plug(config=interface(mtu=1400))
    if ending == "unplugged":
        wiring.stop(pod)
    elif ending == "refused":
        with pytest.raises(KernelError):
            pod.sandbox.iproute.call("fail", lambda route: route.link("set", index=1, mtu=1 << 31))
    else:
        assert routes.through(*pod.link) == []

    pod.lab.close()

    eventually(lambda: not wiring.host.is_alive(pod.sandbox.id))


def test_closing_the_node_ends_its_socket_and_thread(fabric, open_host):
    threads = set(threading.enumerate())
    node = fabric.add_node("a")
    before = len(os.listdir("/proc/self/fd"))
    host = open_host(node)
    assert routes.through(host, node.link("eth0").index)

    host.close()

    assert len(os.listdir("/proc/self/fd")) <= before
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_moving_nics_leaves_no_socket_and_no_thread(wiring):
    def threads():
        return {each for each in threading.enumerate() if each.name != "kernel-wait"}

    def cycle():
        pod = wiring.plug(config=interface(mtu=1400))
        wiring.stop(pod)
        pod.sandbox.close()
        pod.lab.close()
        wiring.host.background.drain()
        return len(os.listdir("/proc/self/fd"))

    descriptors, before = cycle(), threads()

    assert [cycle() for _ in range(8)][-1] < descriptors + 4  # The node keeps a few idle sockets.
    assert threads() <= before


def test_stripping_a_nic_removes_all_its_addresses(wiring):
    wiring.node.ip("link set nic0 up")
    for address in ("192.0.2.1/24", "192.0.2.2/24", "198.51.100.1/24", "2001:db8::1/64"):
        wiring.node.ip(f"address add {address} dev nic0")

    passthrough.strip(wiring.host, passthrough.describe(wiring.host, wiring.node.link("nic0")))

    link = wiring.node.link("nic0")
    assert (link.up, addresses.listed(wiring.host, link.index)) == (False, [])


def test_a_refusal_names_the_nic_and_the_kernels_reason(wiring):
    with pytest.raises(KernelError, match=r"move NIC nic0 .*MTU 10\): .*device minimum") as refusal:
        wiring.plug(config=interface(mtu=10))

    assert refusal.value.errno == errno.EINVAL
    assert routes.through(wiring.host, wiring.node.link("eth0").index)
    assert routes.through(wiring.host, 4711) == []


def test_an_interrupted_dump_is_repeated(wiring):
    def answers():
        yield "part"
        raise NetlinkDumpInterrupted

    attempts = iter([answers(), ["full"]])

    assert wiring.host.iproute.call("list", lambda route: next(attempts)) == ["full"]


def test_a_nic_whose_name_is_not_utf8_comes_back_under_it(wiring):
    name, index = os.fsdecode(b"nic\xff"), wiring.node.link("nic0").index
    wiring.node.netlink.change(links.change(index, name=name))

    wiring.stop(wiring.plug())

    assert links.at(wiring.host, index).name == name
