"""Real daemons, a real controller and real packets, on the SQLite store.

The cloud here drops whatever does not come from a NIC's own MAC and address.
"""

import pytest

from podnic.lab.qingcloud.switches import Switches
from podnic.model.kube.lease import Lease
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from tests.support.cloud.lab import CloudLab
from tests.support.waiting import eventually

FOREVER = float("inf")


@pytest.fixture(scope="module")
def shared_lab():
    strict = Switches(binding_by_default=True, aspoof_controls_binding=False)
    with CloudLab(switches=strict) as lab:
        lab.add_network("blue", 50, 99)
        lab.add_network("warm", 100, 149, warm=1)
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.cloud.heal()
    print(shared_lab.controller_log()[-10_000:])


def start(lab, name, node, claim):
    return lab.start_pod(name, node, PODNIC_POOL="blue", PODNIC_CLAIM=claim)


def test_one_nic_moves_between_vms_with_its_traffic(lab):
    old, first = start(lab, "old", "a", "db")
    [address] = first.addresses
    assert lab.answers(address) == "old"
    assert lab.cloud.account.nics[first.mac].vm == "i-a"
    lab.nodes["a"].delete(old).checked()
    new, second = start(lab, "new", "b", "db")
    assert (second.addresses, second.mac, new.link("eth0").mac) == ([address], first.mac, first.mac)
    assert lab.answers(address) == "new"
    assert lab.cloud.account.nics[first.mac].vm == "i-b"
    assert old.link_names() == ["lo"]
    lab.nodes["b"].check(new, second, args={"PODNIC_CLAIM": "db"}).checked()


def test_a_warm_pod_starts_while_the_cloud_is_down(lab):
    lab.await_spares("warm", 1)
    lab.cloud.inject(http_status=503, times=FOREVER)
    _, added = lab.start_pod("web", "a", PODNIC_POOL="warm")
    assert lab.answers(added.addresses[0]) == "web"


def test_a_controller_killed_in_mid_move_is_replaced(lab):
    old, first = start(lab, "old", "a", "killed")
    lab.nodes["a"].delete(old).checked()
    lab.cloud.inject("AttachNics", job="endless")
    new = lab.fabric.add_sandbox("new")
    adding = lab.nodes["b"].begin("ADD", new, args={"PODNIC_CLAIM": "killed"})
    eventually(lambda: (job := lab.cloud.account.nics[first.mac].job) and job.attaches, timeout=60)
    lab.controller.kill()
    lab.controller.wait()
    lab.store.update(lab.store.list(Lease)[0].given_up())  # Or the next would wait for it to end.
    lab.cloud.end_jobs("successful")
    lab.start_controller()
    assert adding.wait().checked().mac == first.mac
    assert new.addresses() == set(first.addresses)


def test_a_restarted_daemon_keeps_its_pod_and_gives_the_nic_back(lab):
    pod, added = start(lab, "kept", "a", "kept")
    lab.nodes["a"].kill()
    assert lab.answers(added.addresses[0]) == "kept"
    lab.nodes["a"].start()
    lab.nodes["a"].delete(pod).checked()
    assert start(lab, "next", "a", "kept")[1].mac == added.mac
    assert lab.answers(added.addresses[0]) == "next"


@pytest.mark.full  # The controller distrusts the cloud for 10 s after the attach.
def test_a_nic_detached_in_the_console_comes_back_for_the_next_pod(lab):
    pod, added = start(lab, "robbed", "a", "robbed")
    lab.cloud.detach_in_console(added.mac)
    assert pod.link_names() == ["lo"]
    assert not lab.nodes["a"].check(pod, added).ok
    lab.nodes["a"].delete(pod).checked()
    assert start(lab, "next", "a", "robbed")[1].mac == added.mac
    assert lab.answers(added.addresses[0]) == "next"


def test_a_lease_that_the_guests_dhcp_took_is_removed(lab):
    pod, added = start(lab, "first", "b", "leased")
    host, [address] = lab.nodes["b"].host, added.addresses
    lab.nodes["b"].delete(pod).checked()
    [link] = eventually(lambda: [e for e in host.show("link show") if e["address"] == added.mac])
    host.ip(f"link set {link['ifname']} up", f"address add {address}/24 dev {link['ifname']}")
    start(lab, "second", "b", "leased")
    assert address not in host.addresses()
    assert lab.answers(address) == "second"


def test_a_node_publishes_its_vm_and_its_free_slots(lab):
    def published():
        node = lab.store.get(NICNode, "b")
        return node.spec.instance_id, node.reach("blue").free_nics

    start(lab, "counted", "b", "counted")
    in_pods = sum(bool(n.spec.plugged_epoch) and n.is_on("b") for n in lab.store.list(CloudNIC))
    eventually(lambda: published() == ("i-b", 63 - in_pods))


def test_the_debug_log_has_no_key_and_no_signed_url(lab):
    start(lab, "logged", "a", "logged")
    [keys], log = lab.cloud.gateway.keys.items(), lab.controller_log()
    assert "CreateNics: 0" in log
    assert [word for word in (*keys, "signature", "Traceback") if word in log] == []


def test_a_warm_nic_that_was_deleted_from_outside_is_passed_over(lab):
    lab.await_spares("warm", 1)
    [gone] = (nic for nic in lab.store.list(CloudNIC) if nic.spare and nic.is_on("b"))
    lab.cloud.delete_in_console(gone.status.nic_id)
    _, added = lab.start_pod("late", "b", PODNIC_POOL="warm")
    assert lab.answers(added.addresses[0]) == "late"
    assert added.addresses != [gone.ip]
    eventually(lambda: f"NIC {gone.status.nic_id} was deleted" in lab.controller_log(), timeout=50)
