"""The lab keeps to itself, and says why it cannot start."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from podnic.lab.cluster import boot, cgroups
from podnic.lab.cluster.programs import PATIENCE, LabError
from tests.support.cluster.tenants import soon
from tests.support.tools import REPOSITORY

EVERYTHING = "cpuset cpu io memory pids"


def unified_hierarchy(root, offered, handed_down):
    """`handed_down` maps a cgroup to its cgroup.subtree_control."""
    (root / "cgroup.controllers").write_text(offered)
    for cgroup, controllers in handed_down.items():
        (root / cgroup).mkdir(exist_ok=True)
        (root / cgroup / "cgroup.subtree_control").write_text(controllers)


def test_in_cgroup_v1_nodes_nest_below_the_caller(tmp_path):
    membership = "3:name=systemd:/a\n2:cpu,cpuacct:/\n1:memory:/job/7\n0::/\n"
    expected = [tmp_path / path for path in ("systemd/a", "cpu,cpuacct", "memory/job/7")]
    assert cgroups.find_parents(membership, tmp_path) == expected


def test_in_cgroup_v2_nodes_go_below_the_nearest_ancestor_with_the_controllers(tmp_path):
    tree = {"": EVERYTHING, "a": EVERYTHING, "a/b": "memory pids", "a/b/shell": ""}
    unified_hierarchy(tmp_path, EVERYTHING, tree)
    assert cgroups.find_parents("0::/a/b/shell\n", tmp_path) == [tmp_path / "a"]


@pytest.mark.parametrize(
    ("offered", "reason"),
    [(EVERYTHING, r"echo \+cpu \+cpuset >"), ("cpu memory pids", "cpuset, which .* not offer")],
)
def test_in_cgroup_v2_missing_controllers_are_named(tmp_path, offered, reason):
    unified_hierarchy(tmp_path, offered, {"": "memory pids"})
    with pytest.raises(LabError, match=reason):
        cgroups.find_parents("0::/\n", tmp_path)


def processes_in(namespaces):
    found = []
    for link in Path("/proc").glob("[0-9]*/ns/net"):
        try:
            found += [link] if os.readlink(link) in namespaces else []
        except OSError:
            continue
    return found


def test_a_lab_touches_nothing_of_the_host_and_dies_with_its_process(tmp_path):
    def hack_lab(*words, check=True):
        command = [REPOSITORY / "hack/lab", *words]
        env = {**os.environ, "PODNIC_LAB_HOME": str(tmp_path)}
        options = {"capture_output": True, "text": True, "timeout": PATIENCE + 20}
        return subprocess.run(command, env=env, check=check, **options)

    def host():
        settings = [Path("/proc/sys", key).read_text() for key in boot.KUBELET_SETTINGS]
        return settings, socket.if_nameindex(), socket.gethostname()

    before = host()
    hack_lab("up", "--bare", "--nodes=1")
    keeper = json.loads((tmp_path / "lab.json").read_text())["pid"]
    try:
        assert hack_lab("kubectl", "-o", "name", "get", "nodes").stdout == "node/n1\n"
        assert "already" in hack_lab("up", check=False).stderr
        assert "default" not in hack_lab("on", "router", "ip", "route").stdout
        assert host() == before
        namespaces = {
            hack_lab("on", machine, "readlink", "/proc/self/ns/net").stdout.strip()
            for machine in ("cp", "n1", "switch", "router", "client")
        }
        members = processes_in(namespaces)
        assert len(members) > 10
    finally:
        os.kill(keeper, signal.SIGKILL)
    # The kernel reuses a namespace's number at once, so follow the processes.
    soon(lambda: not any(link.exists() for link in members))
    assert "no lab is up" in hack_lab("kubectl", "version", check=False).stderr

    parents = cgroups.find_parents(Path("/proc/self/cgroup").read_text())

    def cleaned():
        cgroups.remove_stale(parents)
        return not any(list(parent.glob(f"{cgroups.PREFIX}{keeper}-*")) for parent in parents)

    soon(cleaned)
