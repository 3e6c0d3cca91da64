import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from podnic.model.errors import InvalidRequest, IOFailure, TryAgain
from tests.support.node.wiring import Wiring, addresses, interface, who
from tests.support.objects import claim, vxnet


@pytest.fixture
def wiring(fabric):
    return Wiring(fabric)


def test_plug_leaves_a_bridge_mode_link_down_with_the_configs_settings(wiring):
    pod = wiring.plug(config=interface(name="net1", mtu=1300))

    (link,) = pod.lab.show("link show net1")

    assert (link["ifindex"], link["address"], link["mtu"]) == (pod.nic.index, pod.config.mac, 1300)
    assert link["linkinfo"]["info_data"]["mode"] == "bridge"
    assert "UP" not in link["flags"]
    assert wiring.node.link_names() == ["eth0", "lo"]


def test_after_unplug_the_name_and_mac_are_free(fabric, wiring):
    old = wiring.start("old")
    old.lab.ip("link set eth0 down", "link set eth0 name mine up")

    wiring.provider.unplug(old.nic, old.sandbox)
    assert old.lab.link_names() == ["lo"]
    wiring.start("new")
    for sandbox in (old.sandbox, None):
        wiring.provider.unplug(old.nic, sandbox)

    assert [who(fabric.client, ip) for ip in addresses()] == ["new"] * 2


def test_a_successor_gets_the_mac_of_a_sandbox_that_just_died(fabric, wiring):
    wiring.start("old").lab.close()

    wiring.start("new")

    assert who(fabric.client, "192.0.2.50") == "new"


def test_a_taken_name_is_refused_and_its_link_survives_the_rollback(wiring):
    pod = wiring.reserve()
    pod.lab.ip("link add eth0 type veth peer name other")

    with pytest.raises(IOFailure, match="eth0 on eth0: File exists"):
        wiring.provider.plug(wiring.vxnet, pod.nic, pod.sandbox, pod.config)
    wiring.provider.unplug(pod.nic, pod.sandbox)

    assert pod.lab.link_names() == ["eth0", "lo", "other"]


def test_the_parent_may_be_re_created(fabric, wiring):
    old = wiring.start("old")
    wiring.node.ip("link del eth0")
    with pytest.raises(TryAgain, match="no link eth0"):
        wiring.provider.survey(wiring.vxnet)
    wiring.stop(old)
    fabric.add_nics(wiring.node, "eth0")
    with pytest.raises(TryAgain, match="is down"):
        wiring.provider.survey(wiring.vxnet)

    wiring.node.ip("link set eth0 up")
    wiring.start("new")

    assert wiring.provider.survey(wiring.vxnet).free_nics is None
    assert who(fabric.client, "192.0.2.50", tcp=True) == "new"


def test_a_vxnet_that_cannot_work_says_which_field_to_change(wiring):
    with pytest.raises(InvalidRequest, match=r"spec\.mtu of VxNet lan is 9000"):
        wiring.provider.survey(vxnet(mtu=9000))
    with pytest.raises(InvalidRequest, match="lo is not an Ethernet link"):
        wiring.provider.survey(vxnet(macvlan={"parent": "lo"}))
    with pytest.raises(InvalidRequest, match="deviceID"):
        wiring.provider.reserve(wiring.vxnet, claim(), 0, "0000:3b:02.0")
    wiring.node.ip("link add br0 type bridge", "link set eth0 master br0")
    with pytest.raises(InvalidRequest, match="port of a bridge"):
        wiring.plug()


def test_many_pods_at_once_leave_no_link_and_few_descriptors(wiring):
    def live(number):
        pod = wiring.start(f"pod{number}", interface(number))
        wiring.stop(pod)
        left = pod.lab.link_names()
        pod.lab.close()
        return left

    before = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(live, range(50, 90))) == [["lo"]] * 40
    wiring.provider.close()

    assert len(os.listdir("/proc/self/fd")) <= before + 8  # Idle netlink sockets.
