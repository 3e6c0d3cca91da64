from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from podnic.model.errors import InvalidRequest, IOFailure, TryAgain
from podnic.model.sandbox import NIC
from podnic.net import ethtool
from podnic.net.netlink import links
from podnic.providers.device import DeviceProvider
from podnic.providers.macvlan import MacvlanProvider
from tests.support.node.wiring import Wiring, interface, who
from tests.support.objects import claim, vxnet
from tests.support.waiting import eventually


@pytest.fixture
def wiring(fabric):
    return Wiring(fabric, provider="device", nics=1)


def settings(host, name="nic0"):
    eventually(lambda: host.link(name))
    (link,) = host.show(f"link show {name}")
    return link["address"], link["mtu"], "UP" in link["flags"]


def move_as_x(source, target):
    place = {"net_ns_fd": target.fd, "new_ifindex": 40, "ifname": "x"}
    index = source.link("eth0").index
    source.iproute.call("move", lambda route: route.link("set", index=index, **place))


def reserve(wiring, match=None, device_id=""):
    network = vxnet(device={"match": match}) if match else wiring.vxnet
    return wiring.provider.reserve(network, claim(), wiring.host.new_index(), device_id)


def states(wiring):
    return {each.name: each.state for each in wiring.provider.devices(wiring.vxnet)}


@pytest.mark.parametrize("state", ["up", "down"])
def test_the_nic_comes_back_as_it_was_whatever_the_workload_did(fabric, wiring, state):
    wiring.node.ip(f"link set nic0 mtu 1450 {state}")
    before, index = settings(wiring.node), wiring.node.link("nic0").index
    pod = wiring.start(config=interface(mtu=1400))
    assert settings(pod.lab, "eth0") == (pod.config.mac, 1400, True)
    assert who(fabric.client, "192.0.2.50") == "pod"
    assert states(wiring) == {"nic0": "reserved"}
    pod.lab.ip(
        "link set eth0 down",
        "link set eth0 name mine address 02:00:00:00:00:77 mtu 1300 alias eth0 up",
        "link add eth0 type veth peer name nic0",
    )

    for _ in range(2):
        wiring.provider.unplug(pod.nic, pod.sandbox)

    assert (settings(wiring.node), wiring.node.link("nic0").index) == (before, index)
    assert pod.lab.link_names() == ["eth0", "lo", "nic0"]
    assert states(wiring) == {"nic0": "free"}


def test_a_config_without_a_mac_keeps_the_nics_own(wiring):
    mac = wiring.node.link("nic0").mac

    assert wiring.start(config=interface(mac="")).lab.link("eth0").mac == mac


@pytest.mark.parametrize(
    ("commands", "reason"),
    [
        (["link add br0 type bridge", "link set nic0 master br0"], "is a port of br0"),
        (["address add 203.0.113.1/24 dev nic0"], "has address 203.0.113.1/24"),
        (["address add 169.254.0.1/16 dev nic0"], "has address 169.254.0.1/16"),
        (["address add fd00::1/64 dev nic0"], "has address fd00::1/64"),
        (["link set nic0 up", "route add 10.0.0.0/8 dev nic0 table 7"], "has a route to 10.0.0"),
        (["link set nic0 up", "route add ::/0 via fe80::1 dev nic0 metric 9"], "has a route to ::"),
        (
            ["link set nic0 up", "route add 10.0.0.0/8 nexthop dev eth0 nexthop dev nic0"],
            "has a route to 10.0.0.0/8",
        ),
        (["link add upper link nic0 type macvlan"], "carries upper"),
        (
            ["link set nic0 up", "link add upper link nic0 up netns {other} type macvlan"],
            "carries a link in another namespace",
        ),
    ],
)
def test_a_nic_that_the_node_uses_is_never_taken(fabric, wiring, commands, reason):
    pod = wiring.reserve()
    wiring.node.ip(*(each.format(other=fabric.add_sandbox().path) for each in commands))

    with pytest.raises(TryAgain, match=reason):
        wiring.provider.plug(wiring.vxnet, pod.nic, pod.sandbox, pod.config)
    wiring.provider.unplug(pod.nic, pod.sandbox)

    with pytest.raises(TryAgain, match=f"nic0 {reason}"):
        reserve(wiring)
    assert states(wiring) == {"nic0": "host"}


def test_the_parent_of_another_vxnets_pod_is_never_taken(fabric, wiring):
    wiring.node.ip("link set nic0 up")
    sandbox = wiring.node.cleanup.enter_context(wiring.host.open_sandbox(fabric.add_sandbox().path))
    nic = NIC(provider="macvlan", index=wiring.host.new_index())
    MacvlanProvider(wiring.host).plug(vxnet(macvlan={"parent": "nic0"}), nic, sandbox, interface())

    with pytest.raises(TryAgain, match="nic0 carries a link in another namespace"):
        reserve(wiring)


def test_a_match_for_everything_takes_only_the_spare_nic(wiring):
    wiring.node.ip("link add podnic40000000 type veth peer name podnic40000002")

    assert reserve(wiring, {"name": "*"}).host.name == "nic0"
    with pytest.raises(TryAgain, match="pods have 1; eth0 has address"):
        reserve(wiring, {"name": "*"})


def test_every_key_of_a_match_must_hold(fabric, wiring):
    fabric.add_nics(wiring.node, "nic1", mac="02:ab:00:00:00:01")
    for match in ({"name": "nic1", "driver": "iavf"}, {"pciAddress": "*"}, {"name": "nic"}):
        with pytest.raises(TryAgain, match="no NIC on this node matches"):
            wiring.provider.survey(vxnet(device={"match": match}))

    assert reserve(wiring, {"driver": "ve*", "mac": "02:AB:00:*"}).host.name == "nic1"
    assert wiring.provider.survey(wiring.vxnet).free_nics == 1


def test_racing_pods_get_different_nics(fabric, wiring):
    fabric.add_nics(wiring.node, "nic1", "nic2", "nic3")

    def race(number):
        try:
            return wiring.start(f"pod{number}", interface(number)).nic.host.name
        except TryAgain:
            return "none"

    with ThreadPoolExecutor(6) as pool:
        got = sorted(pool.map(race, range(50, 56)))

    assert got == ["nic0", "nic1", "nic2", "nic3", "none", "none"]
    assert wiring.provider.survey(wiring.vxnet).free_nics == 0


@pytest.mark.parametrize("changes", [{"mtu": 10}, {"name": "lo"}, {"mac": "01:00:00:00:00:01"}])
def test_a_failed_plug_is_undone_by_unplug(wiring, changes):
    before = settings(wiring.node)
    pod = wiring.reserve(config=interface(**changes))

    with pytest.raises(IOFailure):
        wiring.provider.plug(wiring.vxnet, pod.nic, pod.sandbox, pod.config)
    wiring.provider.unplug(pod.nic, pod.sandbox)

    assert (settings(wiring.node), pod.lab.link_names()) == (before, ["lo"])
    assert states(wiring) == {"nic0": "free"}


def test_a_reservation_is_kept_over_a_restart(wiring):
    pod = wiring.reserve()
    journalled = NIC.model_validate(pod.nic.to_wire())
    wiring.provider = DeviceProvider(wiring.host)

    wiring.provider.keep(journalled)

    with pytest.raises(TryAgain, match="pods have 1"):
        reserve(wiring)
    wiring.provider.unplug(journalled, pod.sandbox)
    assert reserve(wiring).host.name == "nic0"


def test_a_repeated_unplug_leaves_the_successor_alone(fabric, wiring):
    old = wiring.start("old")
    wiring.stop(old)
    wiring.start("new")

    for sandbox in (old.sandbox, None):
        wiring.provider.unplug(old.nic, sandbox)

    assert states(wiring) == {"nic0": "reserved"}
    assert who(fabric.client, "192.0.2.50") == "new"


@pytest.mark.parametrize("name", ["net1", "dev7"])
def test_a_nic_that_the_kernel_returned_is_restored(fabric, wiring, name):
    before = settings(wiring.node)
    pod = wiring.start(config=interface(name="net1", mtu=1400))
    # What the kernel does with hardware when its namespace dies. It would destroy a veth.
    pod.lab.ip(f"link set net1 netns {wiring.node.path} name {name}")
    with pytest.raises(TryAgain, match="pods have"):
        reserve(wiring, {"name": "*"})

    wiring.provider.unplug(pod.nic, None)

    assert settings(wiring.node) == before
    wiring.start("next")
    assert who(fabric.client, "192.0.2.50") == "next"


def test_a_nic_that_is_gone_ends_its_reservation(fabric, wiring):
    fabric.add_nics(wiring.node, "nic1", "nic2")
    pulled, destroyed, late = wiring.plug(), wiring.plug(), wiring.reserve()
    pulled.lab.ip("link del eth0")
    destroyed.lab.close()
    wiring.node.ip("link del nic2")

    with pytest.raises(TryAgain, match="nic2 has left this node"):
        wiring.provider.plug(wiring.vxnet, late.nic, late.sandbox, late.config)
    for pod, sandbox in ((pulled, pulled.sandbox), (destroyed, None), (late, late.sandbox)):
        wiring.provider.unplug(pod.nic, sandbox)

    assert states(wiring) == {}


def test_a_nic_whose_name_was_taken_meanwhile_still_returns(fabric, wiring):
    pod = wiring.plug()
    fabric.add_nics(wiring.node, "nic0")
    newcomer = settings(wiring.node)

    wiring.provider.unplug(pod.nic, pod.sandbox)

    assert settings(wiring.node) == newcomer
    assert settings(wiring.node, f"dev{pod.nic.host.index}")[0] == pod.nic.host.mac


class TestWithPCIDevices:
    """A namespace cannot have PCI devices of its own, so here a veth's peer gives it an address."""

    @pytest.fixture(autouse=True)
    def functions(self, fabric, wiring, monkeypatch):
        fabric.add_nics(wiring.node, "nic1")
        places = {wiring.node.link(f"nic{n}").lower: f"0000:3b:02.{n}" for n in range(2)}
        parse = links.parse

        def as_hardware(body):
            link = parse(body)
            return replace(link, kind="") if link.lower in places else link

        def driver_of(namespace, name):
            return ethtool.Driver("iavf", places.get(links.named(namespace, name).lower, ""))

        monkeypatch.setattr(links, "parse", as_hardware)
        monkeypatch.setattr(ethtool, "driver_of", driver_of)

    def test_the_device_id_picks_the_nic(self, wiring):
        match = {"pciAddress": "0000:3B:02.*"}

        assert reserve(wiring, match, "0000:3B:02.1").host.name == "nic1"
        with pytest.raises(TryAgain, match="pods have 1"):
            reserve(wiring, match, "0000:3b:02.1")
        with pytest.raises(InvalidRequest, match=r"deviceID '0000:3b:02\.7'"):
            reserve(wiring, match, "0000:3b:02.7")

    def test_a_nic_is_found_by_identity_under_a_new_index(self, fabric, wiring):
        before = settings(wiring.node)
        pod, detour = wiring.plug(), fabric.add_sandbox()
        move_as_x(pod.lab, detour)
        detour.ip(f"link set x netns {pod.lab.path}")

        wiring.provider.unplug(pod.nic, pod.sandbox)

        assert (settings(wiring.node), pod.lab.link_names()) == (before, ["lo"])

    def test_unplug_waits_for_the_kernel_to_return_the_nic(self, wiring):
        before = settings(wiring.node)
        pod = wiring.plug()
        with ThreadPoolExecutor() as pool:
            unplugging = pool.submit(wiring.provider.unplug, pod.nic, None)
            eventually(unplugging.running)
            move_as_x(pod.lab, wiring.node)
            unplugging.result()

        assert settings(wiring.node) == before
