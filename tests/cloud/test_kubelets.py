"""Cloud NICs under real kubelets. n1 has its instance id in a file, and n2 in an annotation."""

import pytest

from podnic.lab.cluster import wiring
from podnic.lab.qingcloud.hotplug import HotPlug
from podnic.lab.qingcloud.stand_in import StandIn
from podnic.providers.qingcloud import instance
from tests.support.cluster.lab import ip_json, send_to, stateful_set
from tests.support.cluster.tenants import address_of, node_of, pod, podnic_object, soon, who


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="", spare_nics=0)
    cluster = lab.cluster
    vms = {f"i-{name}": node.netns for name, node in cluster.nodes.items()}
    plugs = HotPlug(cluster.switch, wiring.BRIDGE, vms)
    with StandIn(plugs, job_seconds=0.3, inside=cluster.cp.entered) as lab.cloud:
        lab.cloud.add_vxnet("vxnet-lab", wiring.SUBNET, wiring.GATEWAY)
        for vm in vms:
            lab.cloud.add_vm(vm)
        file = cluster.nodes["n1"].path(str(instance.FILE))
        file.parent.mkdir()
        file.write_text("i-n1\n")
        lab.api.patch("Node", "n2", {"metadata": {"annotations": {instance.ANNOTATION: "i-n2"}}})
        lab.api.apply(podnic_object("VxNet", "qingcloud", qingcloud={"id": "vxnet-lab"}))
        config = lab.cloud.write_config(cluster.directory / "config.yaml")
        lab.podnic.start(controller_flags=[f"--qingcloud-config={config}"])
        yield lab


def start_db(lab, node):
    tenant = lab.tenant("qingcloud")
    tenant.apply(stateful_set(node=node))
    first = tenant.ready("db-0")
    nic = lab.cloud.account.nics[lab.identity(first).mac]
    assert_serves(lab, first, nic)
    return tenant, first, nic


def assert_serves(lab, running, nic):
    assert lab.identity(running) == ((address_of(running),), nic.id)
    assert (nic.address, nic.vm) == (address_of(running), f"i-{node_of(running)}")
    client = lab.cluster.client
    assert soon(lambda: who(client, nic.address)) == ("db-0", client.address)


def test_one_nic_travels_ahead_of_its_pod_to_another_vm(lab):
    tenant, old, nic = start_db(lab, "n1")
    send_to(tenant, "db", "n2")
    kubelet = lab.cluster.nodes["n2"].kubelet
    kubelet.pause()  # So no ADD can be what fetches the NIC.
    try:
        tenant.delete("Pod", "db-0")
        soon(lambda: nic.vm == "i-n2")
        assert "holder" not in tenant.items("NICClaim")[0]["status"]
    finally:
        kubelet.resume()
    new = tenant.ready("db-0", after=old)
    assert (node_of(new), address_of(new)) == ("n2", address_of(old))
    assert_serves(lab, new, nic)
    lab.assert_handed_over(nic.address, holders=2)
    assert lab.cloud.calls()["CreateNics"] == 1


def test_a_confirmed_detach_ends_the_hold_of_a_node_that_is_cut_off(lab):
    tenant, old, nic = start_db(lab, "n2")
    stranded = lab.cluster.sandbox(old)
    send_to(tenant, "db", "n1")
    lab.cluster.partition("n2")
    tenant.delete("Pod", "db-0", gracePeriodSeconds=0)
    assert_serves(lab, tenant.ready("db-0", after=old), nic)
    assert nic.vm == "i-n1"
    assert nic.id not in [link.get("address") for link in ip_json(stranded, "link")]
    assert tenant.items("NICClaim")[0]["status"]["history"][-1]["endedBy"] == "CloudDetached"
    lab.assert_handed_over(nic.address, holders=2)
    lab.cluster.heal("n2")


def test_a_waiting_pod_hears_the_clouds_code_and_message(lab):
    lab.cloud.inject("CreateNics", code=2400, times=float("inf"))
    tenant = lab.tenant("qingcloud")
    tenant.apply(pod("web", node="n1"))
    tenant.warning("web", "code 2400: injected fault", "top up the account")
    lab.cloud.heal()
