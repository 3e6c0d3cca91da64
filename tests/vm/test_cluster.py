"""The cluster lab inside a guest, which has cgroup v2 whatever this machine has."""

import json
import shlex

import pytest

from podnic.lab.fabric import Fabric
from tests.support.objects import pool, vxnet
from tests.support.tools import REPOSITORY
from tests.support.vm.machine import Machine

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]
PATIENCE = 1500
ADDRESS = "10.77.1.7"


@pytest.fixture
def vm():
    with Fabric() as fabric:
        machine = Machine(fabric, "trixie")
        machine.boot()
        machine.run("echo +cpu +cpuset +memory +pids >/sys/fs/cgroup/cgroup.subtree_control")
        yield machine
        print(machine.run("find /tmp/cluster -name '*.log' | xargs tail -n 15", check=False))


def lab(vm, words, stdin=""):
    command = f"PODNIC_LAB_HOME=/tmp/cluster PODNIC_LAB_PATIENCE={PATIENCE} {REPOSITORY}/hack/lab"
    return vm.run(f"echo {shlex.quote(stdin)} | {command} {words}", seconds=PATIENCE)


def test_a_pod_gets_and_frees_its_address_under_a_kubelet_on_cgroup_v2(vm):
    lab(vm, "up --nodes 1 --proxy-mode nftables")
    for each in (vxnet(), pool(subnet="10.77.0.0/16", gateway="10.77.0.1")):
        lab(vm, "kubectl create -f -", json.dumps(each.to_wire()))
    lab(vm, f"kubectl run web --image=lab.local/web:1 --annotations=podnic.io/ip={ADDRESS}")
    lab(vm, f"kubectl wait --for=condition=Ready pod/web --timeout={PATIENCE}s")

    assert lab(vm, "kubectl exec web -- busybox cat /proc/1/cgroup").split() == ["0::/"]
    assert "web" in lab(vm, f"on client busybox wget -qO- {ADDRESS}:8080/cgi-bin/who")
    assert ADDRESS in lab(vm, "kubectl get allocations.podnic.io")

    lab(vm, "kubectl delete pod web --grace-period=1")
    lab(vm, f"kubectl wait --for=delete allocations.podnic.io --all --timeout={PATIENCE}s")
    assert ADDRESS not in lab(vm, "kubectl get allocations.podnic.io")
