import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from podnic.model.errors import InvalidNamespace
from podnic.net.netns import nsids
from podnic.net.netns.discovery import find_by_address
from podnic.net.netns.namespace import CURRENT
from tests.support.waiting import eventually


@pytest.fixture
def node(fabric):
    return fabric.add_node("a")


@pytest.fixture
def host(node, open_host):
    return open_host(node)


def identify(host, pod):
    with host.open_sandbox(pod.path) as sandbox:
        return sandbox.id


def test_a_path_that_is_no_pods_namespace_is_refused(host, node, tmp_path):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    complaints = {
        node.path: "the node's own",
        f"{tmp_path}/missing": "No such file",
        f"{tmp_path}/file/below": "Not a directory",
        f"{tmp_path}/loop": "symbolic links",
        f"{tmp_path}/file": "not a network namespace",
        f"{tmp_path}/fifo": "not a network namespace",
        str(tmp_path): "not a network namespace",
        "/proc/self/ns/uts": "not a network namespace",
        "": "No such file",
        "a\0b": "not a path",
        "x" * 5000: "too long",
    }
    assert host.cookie
    descriptors = len(os.listdir("/proc/self/fd"))

    for path, complaint in complaints.items():
        with pytest.raises(InvalidNamespace, match=complaint):
            host.open_sandbox(path)

    assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.parametrize("holder", ["process", "socket"])
def test_a_sandbox_is_found_after_its_path_went_to_another(fabric, node, host, holder):
    pod, other = fabric.add_sandbox(), fabric.add_sandbox()
    pod.ip("address add 192.0.2.50/32 dev lo")
    known = identify(host, pod)
    if holder == "process":
        pod.spawn("sleep", "300")
    else:
        pod.cleanup.enter_context(pod.socket(socket.AF_INET, socket.SOCK_DGRAM))
    pod.remove_path()
    assert host.is_alive(known)
    os.symlink(other.path, pod.path)

    with host.find_sandbox(known) as found:
        assert (found.id, found.cookie) == (known, pod.cookie)
    assert (node.link_names(), pod.link_names()) == (["eth0", "lo"], ["lo"])


def test_a_destroyed_sandbox_is_dead(fabric, host):
    pod = fabric.add_sandbox()
    known = identify(host, pod)

    pod.close()

    eventually(lambda: not host.is_alive(known))
    assert host.find_sandbox(known) is None


def test_a_sandbox_of_another_boot_is_dead(fabric, host):
    known = identify(host, fabric.add_sandbox()).replace(boot_id="earlier")

    assert not host.is_alive(known)
    assert host.find_sandbox(known) is None


def test_an_id_that_the_kernel_reused_is_not_taken_for_the_sandbox(fabric, node, host):
    old, new = fabric.add_sandbox(), fabric.add_sandbox()
    node.ip(f"link add old type veth peer name eth0 netns {old.path}", "link show")
    known = identify(host, old)
    assert host.is_alive(known)
    old.close()
    eventually(lambda: node.link("old") is None)

    node.ip(f"link add new type veth peer name eth0 netns {new.path}", "link show")

    assert nsids.of(host, new.fd) == known.nsid
    assert not host.is_alive(known)
    assert host.find_sandbox(known) is None


def test_threads_stay_in_their_namespace_and_get_their_own_answers(fabric, host):
    pods = [fabric.add_sandbox() for _ in range(8)]
    home = os.readlink(CURRENT)

    def visit(pod):
        with host.open_sandbox(pod.path) as sandbox:
            with pytest.raises(ZeroDivisionError), sandbox.entered():
                _ = 1 / 0
            return sandbox.cookie == pod.cookie, os.readlink(CURRENT), host.new_index()

    with ThreadPoolExecutor(8) as pool:
        right, homes, indexes = zip(*pool.map(visit, pods * 10), strict=True)

    assert (set(right), set(homes), len(set(indexes))) == ({True}, {home}, 80)


def test_the_nodes_addresses_leave_out_loopback_and_link_local(node, host):
    assert sorted(map(str, host.addresses())) == [node.ipv4, node.ipv6]


def test_a_foreign_pod_with_a_veth_is_found_without_any_path(fabric, node, host):
    pod = fabric.add_sandbox()
    node.ip(f"link add left type veth peer name net1 netns {pod.path}")
    pod.ip("address add 2001:db8::50/64 dev net1")

    where, link = find_by_address(host, "2001:DB8::50/64")

    assert (where.cookie, link.name) == (pod.cookie, "net1")
    assert host.is_alive(where)


def test_a_foreign_macvlan_pod_is_found_only_by_the_node_of_its_parent(lab_host):
    """In process and mount namespaces of its own, so that it sees only what this test made."""
    script = """
import subprocess
from podnic.net.discovery import find_by_address
from podnic.net.sandbox import Host
subprocess.run('''set -e; mount -t tmpfs none /run
    for name in "my pod" stranger other; do ip netns add "$name"; done
    ip link add eth0 type veth peer name peer
    ip address add 192.0.2.11/24 dev eth0
    ip link add net1 link eth0 netns "my pod" type macvlan
    ip -n "my pod" address add 192.0.2.50/24 dev net1
    ip -n other link add eth0 type veth peer name peer
    ip -n other link add net1 link eth0 netns stranger type macvlan
    ip -n stranger address add 192.0.2.51/24 dev net1''', shell=True, check=True)
with Host() as host:
    where, link = find_by_address(host, "192.0.2.50")
    print(where.path, link.name, *(find_by_address(host, f"192.0.2.{n}") for n in (11, 51)))
"""
    private = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")

    printed = lab_host.run(*private, sys.executable, "-c", script).stdout

    assert printed == "/run/netns/my pod net1 None None\n"
