"""podnic on Debian's kernels, with udev and emulated PCI cards. One boot serves each kernel."""

import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from podnic.lab.fabric import Fabric
from tests.support.vm.guest import Guest
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1800)
SLOW = 120
GIVEN_MAC = "02:00:00:00:aa:01"


@pytest.fixture(scope="module", params=["trixie", pytest.param("bookworm", marks=pytest.mark.full)])
def booted(request):
    with Fabric() as fabric:
        guest = Guest(fabric, request.param)
        guest.start()
        yield guest


@pytest.fixture
def vm(booted):
    yield booted
    print(booted.logs())
    for pod in list(booted.pods):
        booted.delete(pod).checked()


@pytest.fixture
def uplinks(vm):
    for node, name in (("a", "enp2s0"), ("b", "enp5s0")):
        vm.ip(node, f"link set {name} up")
    yield
    for pod in list(vm.pods):
        vm.delete(pod).checked()
    eventually(lambda: not vlans(vm, "a") + vlans(vm, "b"), SLOW)
    vm.ip("b", "link set enp5s0 down")


def vlans(vm, node):
    kinds = {
        name: link.get("linkinfo", {}).get("info_kind") for name, link in vm.links(node).items()
    }
    return [name for name, kind in kinds.items() if kind == "vlan"]


def answers(vm, address):
    return vm.fabric.client.run("ping", "-c1", "-W2", address, check=False).returncode == 0


def routers_entry(vm, address):
    return vm.fabric.router.show(f"neigh show {address}")[0].get("lladdr")


@contextmanager
def under_pings(vm, address):
    """They must be answered before and after, and never twice."""
    eventually(lambda: answers(vm, address), SLOW)
    ping = vm.fabric.client.spawn("ping", "-i0.1", "-w600", address, stdout=subprocess.PIPE)
    yield
    eventually(lambda: answers(vm, address), SLOW)
    ping.send_signal(signal.SIGINT)
    printed = ping.communicate(timeout=30)[0].decode()
    assert "DUP" not in printed
    assert int(re.search(r"(\d+) received", printed)[1]) > 0


def move(vm, pools, claim):
    """From a to b, under traffic. Both outcomes, and the new pod."""
    old, first = vm.add("a", pools, PODNIC_CLAIM=claim)
    with under_pings(vm, first.checked().addresses[0]):
        vm.delete(old).checked()
        new, second = vm.add("b", pools, PODNIC_CLAIM=claim)
        assert second.checked().addresses == first.addresses
    return first, second, new


def only(vm, name):
    return {"deviceID": vm.links("a")[name]["parentdev"]}


def settings(vm, node, name):
    link = eventually(lambda: vm.links(node).get(name), SLOW)
    return link["address"], link["mtu"], "UP" in link["flags"]


def test_an_address_moves_from_one_pci_card_to_another_with_its_mac(vm):
    before = settings(vm, "a", "enp4s0")
    first, second, pod = move(vm, "cards", "card")
    assert first.mac == second.mac == routers_entry(vm, second.addresses[0])
    assert vm.links(pod)["eth0"]["parentdev"] != vm.links("a")["enp4s0"]["parentdev"]
    assert settings(vm, "a", "enp4s0") == before


def test_an_address_moves_between_vfs_that_the_operator_gave_macs(vm):
    """The `match` covers the physical functions too, which must stay."""
    for node, pf in (("a", "enp3s0"), ("b", "enp6s0")):
        for number in range(2):
            vm.ip(node, f"link set {pf} vf {number} mac 02:00:00:00:0{node}:0{number}")
    before = vm.vf("a", "enp3s0", 0)
    first, second, _ = move(vm, "sriov", "vf")
    assert first.mac == second.mac == routers_entry(vm, second.addresses[0])
    assert vm.vf("b", "enp6s0", 0) == (second.mac, 0, False, True)
    assert (vm.vf("a", "enp3s0", 0), settings(vm, "a", "enp3s0v0")[0]) == (before, before[0])

    vm.add("b", "sriov")[1].checked()
    assert "enp6s0 is the physical function of 2" in vm.add("b", "sriov")[1].message
    assert answers(vm, second.addresses[0])


@pytest.mark.parametrize("crashes", [False, pytest.param(True, marks=pytest.mark.full)])
def test_vf_settings_are_applied_and_restored_after_the_sandbox_dies(vm, crashes):
    before = vm.vf("a", "enp3s0", 0)
    pod, added = vm.add("a", "tuned", config=only(vm, "enp3s0v0"))
    assert vm.vf("a", "enp3s0", 0) == (added.checked().mac, 7, True, False)
    if crashes:
        vm.signal("a", "KILL")
    vm.run(f"ip netns del {pod}")
    if crashes:
        vm.start_daemons("a")
    eventually(lambda: vm.vf("a", "enp3s0", 0) == before, SLOW)
    assert settings(vm, "a", "enp3s0v0")[0] == before[0]


def test_a_vf_that_keeps_a_mac_from_its_pf_comes_back(vm):
    vm.ip("a", f"link set enp3s0 vf 0 mac {GIVEN_MAC}")
    pod, added = vm.add("a", "own-mac", config=only(vm, "enp3s0v0"))
    eventually(lambda: answers(vm, added.checked().addresses[0]), SLOW)
    vm.delete(pod).checked()
    assert settings(vm, "a", "enp3s0v0")[0] == GIVEN_MAC
    assert not vm.inspect("a", "ListAttachments")


def test_a_vf_that_refuses_the_mac_does_not_block_the_next(vm):
    """As in a guest that was given only virtual functions, podnic cannot reach the physical one."""
    first, second = (name for name in vm.links("a") if name.startswith("enp3s0v"))
    vm.ip("a", f"link set enp3s0 vf {first[-1]} mac 02:00:00:00:aa:02")
    vm.ip("a", f"link set enp3s0 vf {second[-1]} mac 00:00:00:00:00:00")
    vm.ip("a", "link set enp3s0 netns neighbour up")
    try:
        pod, added = vm.add("a", "sriov")
        assert added.checked().mac == vm.links(pod)["eth0"]["address"]
        assert f"trying another NIC: NIC {first} refuses the MAC" in vm.logs()
        refused = vm.add("a", "sriov")[1].message
        assert f"NIC {first} refuses a claim's MAC (set spec.device.keepMAC" in refused
        vm.delete(pod).checked()
    finally:
        vm.ip("neighbour", "link set enp3s0 netns 1 up")


@pytest.mark.parametrize("sends_del", [True, False])
def test_a_card_comes_back_from_a_dead_sandbox_whatever_udev_called_it(vm, sends_del):
    before = settings(vm, "a", "enp4s0")
    pod, added = vm.add("a", "cards", ifname="net1")
    added.checked()
    vm.stop_outside("a", pod)
    try:
        vm.run(f"ip netns del {pod}")
        eventually(lambda: "enp4s0" in vm.links("a").get("net1", {}).get("altnames", ()), SLOW)
    finally:
        vm.signal("a", "CONT")
    if sends_del:
        vm.delete(pod).checked()
    eventually(lambda: not vm.inspect("a", "ListAttachments"), SLOW)
    assert settings(vm, "a", "enp4s0") == before
    assert added.addresses[0] not in [each["spec"]["address"] for each in vm.stored("Allocation")]


def test_a_card_whose_name_and_index_were_taken_stays_podnics(vm):
    index = vm.links("a")["enp4s0"]["ifindex"]
    pod, _ = vm.add("a", "cards")
    vm.ip("a", f"link add enp4s0 index {index} type bridge")
    vm.ip("a", "address add 198.18.0.1/24 dev enp4s0")
    vm.delete(pod).checked()
    settings(vm, "a", f"dev{index}")
    properties = vm.run(f"udevadm settle; udevadm info /sys/class/net/dev{index}")
    assert "NM_UNMANAGED=1" in properties

    pod, added = vm.add("a", "cards")
    eventually(lambda: answers(vm, added.checked().addresses[0]), SLOW)
    vm.ip("a", "link del enp4s0")
    vm.delete(pod).checked()
    settings(vm, "a", "enp4s0")
    assert "ifalias" not in vm.links("a")["enp4s0"]


def test_an_address_moves_between_ipvlan_links_and_neighbours_learn_the_mac(vm, uplinks):
    old, first = vm.add("a", "ipvlan,ipvlan6", PODNIC_CLAIM="ipvlan")
    for address in first.checked().addresses:
        eventually(lambda address=address: answers(vm, address), SLOW)
    with under_pings(vm, first.addresses[0]):
        vm.delete(old).checked()
        second = vm.add("b", "ipvlan,ipvlan6", PODNIC_CLAIM="ipvlan")[1].checked()
        assert second.mac == vm.links("b")["enp5s0"]["address"] != first.mac
        # Without an announcement the router would keep the old MAC for far longer.
        eventually(lambda: {routers_entry(vm, ip) for ip in first.addresses} == {second.mac}, 5)
    assert answers(vm, second.addresses[1])


def test_ipvlan_probes_hear_another_host(vm, uplinks):
    vm.fabric.neighbour.ip("address add 192.0.2.210/24 dev eth0")
    assert "answers for it" in vm.add("a", "probed")[1].message
    vm.fabric.neighbour.ip("address del 192.0.2.210/24 dev eth0")
    vm.add("a", "probed")[1].checked()


def on_the_vlan(vm, address):
    return "1 received" in vm.run(f"ip netns exec neighbour ping -c1 -W2 {address}", check=False)


def test_an_address_moves_on_a_vlan_and_only_podnics_vlan_link_goes(vm, uplinks):
    vm.ip("b", "link add theirs link enp5s0 up type vlan id 100")
    old, first = vm.add("a", "vlan", PODNIC_CLAIM="tagged")
    (address,), (made,) = first.checked().addresses, vlans(vm, "a")
    assert made.startswith("podnic")
    assert (on_the_vlan(vm, address), answers(vm, address)) == (True, False)
    vm.run(f"ip netns exec neighbour ping -i0.2 -w300 {address} >/lab/pings & echo $! >/lab/ping")
    vm.delete(old).checked()
    new, second = vm.add("b", "vlan", PODNIC_CLAIM="tagged")
    assert (second.checked().addresses, second.mac) == ([address], first.mac)
    eventually(lambda: not vlans(vm, "a"), SLOW)
    assert on_the_vlan(vm, address)
    assert "DUP" not in vm.run("kill $(cat /lab/ping); cat /lab/pings")

    vm.delete(new).checked()
    vm.run("sleep 4")  # longer than a pass
    assert vlans(vm, "b") == ["theirs"]
    vm.ip("b", "link del theirs")


def test_a_standby_takes_over_on_a_vlan(vm, uplinks):
    asked = {"PODNIC_CLAIM": "guest", "PODNIC_PLUG": "veth", "PODNIC_STANDBY": "true"}
    source, added = vm.add("a", "vlan", **asked)
    target, standby = vm.add("b", "vlan", **asked)
    (address,) = added.checked().addresses
    assert standby.checked().addresses == [address]
    vm.run("sleep 4")  # longer than a pass, which must keep the standby's VLAN link
    assert on_the_vlan(vm, address)
    vm.run(f"ip netns exec {target} /lab/busybox arping -U -c1 -I eth0 {address}", check=False)
    eventually(lambda: "eth0" not in vm.links(source) and on_the_vlan(vm, address), SLOW)


def test_a_pod_on_a_vlan_outlasts_a_network_restart(vm):
    restart = """
    ip link del bond0 || true
    ip link add bond0 type bond mode active-backup
    ip link set enp2s0 down master bond0
    ip link set bond0 up"""
    vm.run(restart)
    (address,) = vm.add("a", "bonded")[1].checked().addresses
    eventually(lambda: on_the_vlan(vm, address), SLOW)
    vm.run(restart)
    eventually(lambda: on_the_vlan(vm, address), SLOW)
    vm.ip("a", "link del bond0")


@pytest.mark.full
def test_a_lease_silences_an_ipvlan_pod_under_a_paused_daemon(vm, uplinks):
    (address,) = vm.add("a", "leased")[1].checked().addresses

    def is_heard():
        return vm.fabric.router.run("ping", "-c1", "-W1", address, check=False).returncode == 0

    eventually(is_heard, SLOW)
    vm.signal("a", "STOP")
    eventually(lambda: not is_heard(), SLOW)
    vm.signal("a", "CONT")
    eventually(is_heard, SLOW)


@pytest.mark.full
def test_a_card_is_plugged_in_serves_a_pod_and_is_pulled_out(vm):
    vm.add("a", "cards")[1].checked()
    vm.plug_in(8, "e1000e")
    settings(vm, "a", "enp8s0")
    pod, added = vm.add("a", "cards")
    eventually(lambda: answers(vm, added.checked().addresses[0]), SLOW)
    vm.pull_out(8)
    eventually(lambda: "eth0" not in vm.links(pod), SLOW)
    vm.delete(pod).checked()
    assert len(vm.inspect("a", "ListAttachments")["attachments"]) == 1


@pytest.mark.full
def test_after_a_power_cut_a_retained_address_comes_back_and_the_rest_is_freed(vm):
    _, kept = vm.add("a", "cards", PODNIC_CLAIM="survivor")
    _, lost = vm.add("b", "cards")
    addresses = kept.checked().addresses + lost.checked().addresses
    vm.run("sync")
    vm.cut_power()
    vm.pods.clear()
    vm.start()
    again = vm.add("b", "cards", PODNIC_CLAIM="survivor")[1].checked()
    assert (again.addresses, again.mac) == (kept.addresses, kept.mac)
    eventually(
        lambda: addresses[1] not in [a["spec"]["address"] for a in vm.stored("Allocation")], SLOW
    )
