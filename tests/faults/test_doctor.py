"""podnic doctor, on a node that is broken in each of the ways that it knows."""

import json
import re
from typing import NamedTuple

import pytest

from podnic.lab.node import pod_args
from podnic.model.lifecycle.holds import take
from podnic.model.objects.claim import Holder
from podnic.node.cni.conflist import FILE_NAME
from podnic.node.doctor import client
from tests.faults.forked import Forked
from tests.faults.rig import SERVICES
from tests.support.objects import claim, pool, span, vxnet
from tests.support.waiting import eventually

_FINDING = re.compile(r"^(ok|warning|fault) +(.+?): (.+)(?:\n +fix: (.+))?$", re.MULTILINE)


class Finding(NamedTuple):
    level: str
    subject: str
    message: str
    fix: str


class Patient:
    """A healthy node with one pod. Its daemon repairs nothing by itself for an hour."""

    def __init__(self, rig):
        self.rig, self.conf_dir = rig, rig.fabric.directory / "net.d"
        rig.network()
        flags = ["--reconcile-seconds", "3600", "--cni-conf-dir", self.conf_dir]
        self.node = rig.start("a", nics=1, args=flags)
        if rig.apiserver:
            self.pod, options = rig.bound_pod("web", self.node)
        else:
            self.pod = rig.pod("web")
            options = {"args": pod_args(self.pod)}
        self.node.add(self.pod, config=SERVICES, **options).checked()
        eventually((self.conf_dir / FILE_NAME).exists)

    def complaints(self):
        """Every finding but the good ones. Each must have a fix, and a fault must fail the run."""
        node, printed = self.node, self.rig.fabric.directory / "doctor.log"
        printed.write_text("")
        argv = ["doctor", "--socket", node.socket, "--bin-dir", node.bin_dir]
        status = Forked(node.host, argv, printed, {}).wait()
        assert _FINDING.sub("", printed.read_text()).strip() == ""
        self.findings = [Finding(*each) for each in _FINDING.findall(printed.read_text())]
        assert [each for each in self.findings if bool(each.fix) == (each.level == "ok")] == []
        assert status == any(each.level == "fault" for each in self.findings)
        return [each for each in self.findings if each.level != "ok"]

    def assert_complains(self, level, subject, message, fix):
        (found,) = (each for each in self.complaints() if each.subject == subject)
        assert (found.level, message in found.message, fix in found.fix) == (level, True, True), (
            found
        )


@pytest.fixture
def patient(rig):
    return Patient(rig)


def test_a_healthy_node_is_checked_whole(patient):
    assert patient.complaints() == []
    assert [each.subject for each in patient.findings] == [
        *("socket", "shim", "config", "store", "VxNet lan", "sysctls"),
        "pod default/web eth0",
    ]


def test_the_way_to_the_daemon(patient):
    node, config = patient.node, patient.conf_dir / FILE_NAME
    node.socket.chmod(0o666)
    patient.assert_complains("fault", "socket", "open to other users", "chmod 600")
    node.socket.chmod(0o600)

    shim = node.bin_dir / "podnic"
    shim.write_text("#!/bin/sh\n")
    patient.assert_complains("warning", "shim", "does not answer VERSION", "install-cni")
    shim.unlink()
    patient.assert_complains("warning", "shim", "is missing", "install-cni")
    patient.rig.podnic("install-cni", "--bin-dir", node.bin_dir)

    rival = patient.conf_dir / "00-bridge.conf"
    rival.write_text(json.dumps({"type": "bridge"}))
    patient.assert_complains("warning", "config", "uses 00-bridge.conf", "remove it")
    rival.unlink()
    config.write_text("{")
    patient.assert_complains("fault", "config", "missing or damaged", "restart the daemon")

    node.kill()
    patient.assert_complains("fault", "socket", "no daemon answers", "start podnic daemon")
    node.start()
    eventually(lambda: patient.complaints() == [])


def test_the_networks(patient):
    rig = patient.rig
    rig.apply(
        vxnet("far", macvlan={"parent": "missing0"}),
        vxnet("bare", device={"match": {"name": "none*"}}),
        vxnet("nics", device={"match": {"name": "nic*"}}),
        pool("red", vxnet="nics", ranges=span(200, 209)),
        pool("lost", vxnet="nowhere"),
    )
    patient.node.add(rig.pod("other"), args={"PODNIC_POOL": "red"}).checked()
    rig.edit_pool(paused=True)
    patient.assert_complains("fault", "VxNet far", "no link missing0", "spec.macvlan.parent")
    patient.assert_complains("fault", "VxNet bare", "no NIC on this node", "nodeSelector")
    patient.assert_complains("warning", "VxNet nics", "no NIC is free", "add NICs")
    patient.assert_complains("warning", "pool blue", "paused", "paused")
    patient.assert_complains("warning", "pool lost", "nowhere", "")


def test_a_node_without_pools(patient):
    patient.rig.reset()
    patient.assert_complains("warning", "pools", "there are none", "podnic apply")


def test_the_kernel_against_the_journal(patient):
    host, pod, subject = patient.node.host, patient.pod, "pod default/web eth0"
    host.write_sysctls({"ipv4/ip_forward": 0})
    patient.assert_complains("fault", "sysctls", "ip_forward is 0", "sysctl -w net.ipv4.ip_forward")
    host.nft("flush ruleset")
    patient.assert_complains("fault", subject, "nftables table", "recreate the pod")
    pod.ip("address flush dev eth0")
    patient.assert_complains("fault", subject, "is not on eth0", "recreate the pod")
    pod.ip("link del eth0")
    patient.assert_complains("fault", subject, "not in the sandbox", "recreate the pod")
    pod.close()
    dead = ("fault", subject, "its sandbox is dead", "recreate the pod")
    eventually(lambda: patient.assert_complains(*dead) is None)


def test_the_store_against_the_journal(patient):
    rig = patient.rig
    rig.apply(claim("adopted"))
    bound = rig.claim("adopted").with_status(addresses=("192.0.2.222/24",), vxnet="lan")
    rig.store.update_status(take(bound, Holder(node="a", pod="ghost", interface="eth0")))
    subject, fix = "claim default/adopted", "podnic release adopted -n default --force"
    eventually(lambda: patient.assert_complains("warning", subject, "held here", fix) is None)

    rig.edit_pool(paused=True)
    (ours,) = (each for each in rig.claims() if each.name != "adopted")
    rival = ours.status.holder.replace(node="b", container_id="other")
    rig.store.update_status(ours.with_status(holder=rival))
    conflict = ("fault", "pod default/web eth0", "has another holder", "delete one of the two")
    eventually(lambda: patient.assert_complains(*conflict) is None)


def test_a_store_outage_and_what_waits_for_its_end(kube_rig):
    patient = Patient(kube_rig)
    kube_rig.cut_off(patient.node.host)
    assert [each.subject for each in patient.complaints()] == ["store"]
    patient.node.delete(patient.pod).checked()
    patient.node.restart()
    patient.assert_complains("fault", "store", "127.0.0.1", "restore access")
    patient.assert_complains("fault", "socket", "serves no ADD yet", "store")
    release = ("warning", "pod default/web eth0", "not heard of its DEL", "restore access")
    eventually(lambda: patient.assert_complains(*release) is None)

    kube_rig.connect(patient.node.host)
    eventually(lambda: patient.complaints() == [])


def test_the_loopback_plugin_is_missed_where_containerd_runs(patient, monkeypatch, tmp_path):
    node, socket = patient.node, tmp_path / "containerd.sock"
    monkeypatch.setattr(client, "_CONTAINERD", [str(socket)])

    def warnings():
        found = client.examine(node.socket, tmp_path)
        return [each.message for each in found if each.subject == "loopback"]

    assert warnings() == []
    socket.touch()
    assert "containerd starts no pod without it" in warnings()[0]
    (tmp_path / "loopback").symlink_to("/bin/true")
    assert warnings() == []
