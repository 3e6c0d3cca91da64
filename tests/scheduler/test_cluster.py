"""Scheduling with real kubelets, daemons and workloads, and packets to show the result."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from podnic.lab.cluster import wiring
from podnic.lab.cluster.cluster import Cluster
from podnic.lab.cluster.deployment import Deployment
from podnic.lab.qingcloud.hotplug import HotPlug
from podnic.lab.qingcloud.stand_in import StandIn
from tests.support.cluster.tenants import (
    ROLES,
    Tenant,
    address_of,
    lab_pool,
    node_of,
    pod,
    podnic_object,
    soon,
    who,
    workload,
)
from tests.support.scheduling.stage import shipped_config

EXTENDER = "127.0.0.1:9478"  # On the loopback of the cluster's own control-plane namespace.
CLOUD_SUBNET = "10.78.0.0/24"
OTHER = {"n1": "n2", "n2": "n1"}


@dataclass
class Lab:
    cluster: Cluster
    podnic: Deployment
    cloud: StandIn

    def tenant(self, name, block, vxnet="lan", size=250, **spec):
        self.cluster.api.apply(lab_pool(name, block, vxnet, size, **spec))
        return Tenant(self.cluster, name, annotations={"podnic.io/pool": name})

    def answers(self, running):
        name = running["metadata"]["name"]
        return soon(lambda: (who(self.cluster.client, address_of(running)) or [""])[0] == name)


@pytest.fixture(scope="module")
def lab(new_cluster):
    config = shipped_config(f"http://{EXTENDER}")
    cluster = new_cluster(proxy_mode="", spare_nics=1, scheduler=config)
    vms = {f"i-{name}": node.netns for name, node in cluster.nodes.items()}
    plugs = HotPlug(cluster.switch, wiring.BRIDGE, vms)
    with StandIn(plugs, job_seconds=0.2, inside=cluster.cp.entered) as cloud:
        cloud.add_vxnet("vxnet-lab", CLOUD_SUBNET)
        podnic = Deployment(cluster, ROLES)
        for name in cluster.nodes:
            podnic.start_daemon(name, f"--instance-id={cloud.add_vm(f'i-{name}').id}")
        credentials = cloud.write_config(cluster.directory / "qingcloud.yaml")
        controller = podnic.start_controller(
            f"--extender-address={EXTENDER}", "--preemption", f"--qingcloud-config={credentials}"
        )
        cluster.api.apply(podnic_object("VxNet", "lan", macvlan={"parent": "eth0"}))
        cluster.api.apply(podnic_object("VxNet", "vf", device={"match": {"name": "nic*"}}))
        cluster.api.apply(podnic_object("VxNet", "cloud", qingcloud={"id": "vxnet-lab"}))
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        cluster.api.apply({**kind, "metadata": {"name": "high"}, "value": 100})
        podnic.wait_until_serving()
        controller.wait_until(
            "serve", lambda: cluster.api.get("Lease", "podnic-extender", "kube-system")
        )
        yield Lab(cluster, podnic, cloud)
        assert "Traceback" not in controller.output()


@pytest.mark.together
def test_a_statefulset_pod_moves_with_its_address(lab):
    tenant = lab.tenant("stateful", 11)
    tenant.apply(workload("StatefulSet", "db"))
    before = tenant.ready("db-0")
    target = OTHER[node_of(before)]

    output = lab.podnic.cli("move", "db-0", "--to", target, "-n", tenant.name)

    print(output)
    after = tenant.ready("db-0", after=before)
    assert (node_of(after), address_of(after)) == (target, address_of(before))
    assert "the gap was" in output.splitlines()[-1]
    lab.answers(after)


@pytest.mark.together
def test_a_cloud_nic_is_on_the_target_before_the_successor_is_scheduled(lab):
    ranges = [{"startIP": "10.78.0.50", "endIP": "10.78.0.59"}]
    network = {"subnet": CLOUD_SUBNET, "gateway": wiring.ROUTED_GATEWAY, "ranges": ranges}
    tenant = lab.tenant("cloudy", 0, "cloud", **network)
    tenant.apply(workload("StatefulSet", "db", spec={"updateStrategy": {"type": "OnDelete"}}))
    before = tenant.ready("db-0")
    target = OTHER[node_of(before)]
    gated = {"spec": {"schedulingGates": [{"name": "wait"}]}}
    tenant.patch("StatefulSet", "db", {"spec": {"template": gated}})

    with ThreadPoolExecutor(1) as background:
        moving = background.submit(lab.podnic.cli, "move", "db-0", "--to", target, "-n", "cloudy")
        soon(lambda: moving.done() or [nic.vm for nic in lab.cloud.nics()] == [f"i-{target}"])
        assert not moving.done(), moving.result()
        soon(lambda: (tenant.get("Pod", "db-0") or before)["spec"].get("schedulingGates"))
        tenant.patch("Pod", "db-0", {"spec": {"schedulingGates": None}})

    print(moving.result())
    assert f"is attached to node {target}" in moving.result()
    after = tenant.ready("db-0", after=before)
    assert (node_of(after), address_of(after)) == (target, address_of(before))
    lab.answers(after)


@pytest.mark.together
def test_a_deployments_pod_moves_with_the_listed_address_that_it_has(lab):
    tenant = lab.tenant("listed", 12)
    wishes = {"ip": "10.77.12.1,10.77.12.2,10.77.12.3", "retain": "workload"}
    tenant.apply(workload("Deployment", "web", wishes))
    [before] = tenant.all_ready("web", 1)
    target = OTHER[node_of(before)]

    lab.podnic.cli("move", before["metadata"]["name"], "--to", target, "-n", tenant.name)

    [after] = tenant.all_ready("web", 1, after=[before])
    assert (node_of(after), address_of(after)) == (target, address_of(before))
    lab.answers(after)


@pytest.mark.together
def test_followers_that_come_first_run_beside_their_leader(lab):
    tenant = lab.tenant("colocated", 13)
    tenant.apply(workload("Deployment", "follower", {"colocate-with": "vip"}, {"replicas": 2}))
    tenant.warning("", "no other pod that holds claim vip")

    tenant.apply(pod("leader", {"claim": "vip"}, node="n2"))

    assert [node_of(each) for each in tenant.all_ready("follower", 2)] == ["n2", "n2"]


@pytest.mark.together
def test_each_node_keeps_its_address_over_a_daemonset_rollout_from_a_full_pool(lab):
    tenant = lab.tenant("agents", 14, size=2)
    tenant.apply(workload("DaemonSet", "agent", {"retain": "workload"}))
    before = tenant.all_ready("agent", 2)

    tenant.kubectl("rollout", "restart", "daemonset/agent")

    after = tenant.all_ready("agent", 2, after=before)
    assert {node_of(p): address_of(p) for p in after} == {node_of(p): address_of(p) for p in before}


@pytest.mark.together
def test_a_preemptor_gets_the_address_of_a_pod_on_another_node(lab):
    tenant = lab.tenant("scarce", 15, size=1)
    tenant.apply(workload("Deployment", "batch", node="n1"))
    [victim] = tenant.all_ready("batch", 1)

    tenant.apply(pod("vip", node="n2", priorityClassName="high"))

    vip = tenant.ready("vip")
    assert address_of(vip) == address_of(victim)
    lab.answers(vip)
    [replacement] = tenant.items("Pod", labels="app=batch")
    tenant.warning(replacement["metadata"]["name"], "pool scarce is full")
    assert len(tenant.items("Event", fields="reason=Preempted")) == 1


@pytest.mark.together
def test_pods_get_one_device_each_and_the_next_waits_for_one(lab):
    tenant = lab.tenant("devices", 16, vxnet="vf")
    tenant.apply(pod("one"), pod("two"))
    first, second = tenant.ready("one"), tenant.ready("two")
    assert node_of(second) == OTHER[node_of(first)]
    tenant.apply(pod("three"))
    tenant.warning("three", "2 node(s) have no free NIC on VxNet vf")

    tenant.delete("Pod", "one")

    assert node_of(tenant.ready("three")) == node_of(first)


@pytest.mark.together
def test_pods_use_their_nodes_block_and_borrow_when_it_is_full(lab):
    """The grid begins at 10.77.0.1, so the range holds exactly two blocks."""
    tenant = lab.tenant("blocks", 17, size=4, perNodeBlockSize=2)

    def layout():
        status = lab.cluster.api.get("IPPool", "blocks").get("status", {})
        return {each["nodeName"]: each["startIP"] for each in status.get("allocations", [])}

    soon(lambda: layout() == {"n1": "10.77.17.1", "n2": "10.77.17.3"})
    tenant.apply(workload("Deployment", "web", spec={"replicas": 2}, node="n2"))
    assert set(map(address_of, tenant.all_ready("web", 2))) == {"10.77.17.3", "10.77.17.4"}

    tenant.apply(pod("borrower", node="n2"))
    assert address_of(tenant.ready("borrower")) in ("10.77.17.1", "10.77.17.2")
