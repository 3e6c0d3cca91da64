import errno
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from podnic.net import nft_expressions as nft
from podnic.net import nftables
from podnic.net.background import Background
from podnic.net.netlink import addresses, links
from podnic.net.netlink.addresses import Address
from podnic.net.netlink.framing import KernelError, Netlink, Request
from podnic.net.netlink.link_events import LinkEvents
from podnic.runtime.deadline import Deadline
from tests.support.waiting import eventually


def test_a_refusal_carries_the_kernels_explanation_and_spoils_no_later_call(lab_host):
    lab_host.ip("link add left type veth peer name right")
    index = lab_host.link("left").index

    with pytest.raises(KernelError, match=r"MTU to 10: .*less than device minimum") as refusal:
        lab_host.netlink.change(links.change(index, mtu=10), links.change(index, name="new"))

    assert refusal.value.errno == errno.EINVAL
    assert links.at(lab_host, index).name == "new"


def test_long_batches_and_dumps_are_complete(lab_host):
    many = [Address.parse(1, f"10.0.{n // 250}.{n % 250 + 1}/32") for n in range(1000)]

    lab_host.netlink.change(*map(addresses.add, many))
    assert set(addresses.listed(lab_host)) >= set(many)

    lab_host.netlink.change(*map(addresses.delete, many * 2))
    assert lab_host.addresses() == set()


def test_an_interrupted_dump_is_repeated():
    class Replay(socket.socket):
        def setsockopt(self, *_):
            pass

    def dump(flags, body):
        entry = struct.pack("=IHHII4s", 20, 16, flags, 0, 0, body)
        return entry + struct.pack("=IHHIIi", 20, 3, 0, 0, 0, 0)

    ours, kernel = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    with kernel, Replay(fileno=ours.detach()) as replay:
        kernel.send(dump(0x10, b"part"))
        kernel.send(dump(0, b"full"))

        assert Netlink(lambda: replay).dump(Request("list", 18, b"")) == [b"full"]


def test_a_refused_table_leaves_the_old_one(lab_host):
    chain = nftables.Chain("c", "filter", nftables.OUTPUT, 0, (nft.mark_packet(1),))
    good = nftables.Table(nftables.INET, "t", (chain,))
    nftables.install(lab_host, good)
    before = lab_host.nft("list ruleset")

    with pytest.raises(KernelError, match="nftables table t"):
        nftables.install(lab_host, good._replace(chains=(chain._replace(type="nonsense"),)))

    assert "meta mark set meta mark | 0x00000001" in before
    assert lab_host.nft("list ruleset") == before
    assert nftables.is_intact(lab_host, good)


def test_link_events_wake_each_waiter_for_its_own_nic(fabric, open_host):
    node = fabric.add_node("a")
    with LinkEvents(open_host(node)) as events, ThreadPoolExecutor() as pool:
        assert events.wait_for(node.link("eth0").mac.upper(), Deadline(0)).name == "eth0"
        called_off = Deadline(600)
        hopeless = pool.submit(events.wait_for, "02:00:00:00:00:01", called_off)
        hopeful = pool.submit(events.wait_for, "02:00:00:00:00:02", Deadline(60))

        fabric.add_nics(node, "late", mac="02:00:00:00:00:02")

        try:
            assert hopeful.result(30).name == "late"
            assert not hopeless.done()
        finally:
            called_off.cancel("the caller left")
        assert hopeless.result(30) is None


def test_background_threads_are_bounded_and_end_when_idle():
    def workers():
        return {each for each in threading.enumerate() if each.name == "kernel-wait"} - earlier

    earlier, background, gate, ran = set(threading.enumerate()), Background(), threading.Event(), []
    jobs = [background.run(lambda: gate.wait(60)) for _ in range(100)]
    failing = background.run(lambda: 1 / 0)
    background.run_later(600, lambda: ran.append("never"))
    background.run_later(0.01, lambda: ran.append("soon"))
    assert len(workers()) == 32

    gate.set()
    eventually(lambda: ran)
    background.drain()

    assert all(job.done() for job in jobs)
    assert isinstance(failing.exception(), ZeroDivisionError)
    assert ran == ["soon"]
    eventually(lambda: not workers())
