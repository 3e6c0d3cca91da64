"""The daemon as a process: starting, stopping, and what operators see of it."""

import json
import stat
import subprocess
import urllib.request

import pytest

from podnic.lab.node import PODNIC, pod_args
from podnic.node.cni.conflist import FILE_NAME
from tests.support.node.site import named
from tests.support.objects import vxnet
from tests.support.tools import tool
from tests.support.waiting import eventually


def podnic(node, *arguments, **options):
    return node.host.run(*PODNIC, *arguments, check=False, **options)


def grpcurl(node, *arguments):
    target = f"unix://{node.socket}"
    return node.host.run(tool("grpcurl"), "-plaintext", target, *arguments).stdout


def test_only_the_owner_can_open_socket_and_state(lan):
    a = lan.nodes[0]
    for path in (a.socket, a.state_dir, a.state_dir / "journal.db"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


@pytest.mark.parametrize("shared", ["--socket", "--state-dir"])
def test_a_second_daemon_is_refused(lan, shared):
    a, spare = lan.nodes[0], lan.fabric.directory
    flags = {"--socket": spare / "second.sock", "--state-dir": spare / "second"}
    flags[shared] = a.socket if shared == "--socket" else a.state_dir
    pairs = [str(word) for pair in flags.items() for word in pair]
    second = podnic(a, "daemon", "--node", "a", "--store", a.store, *pairs)
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert f"{shared}: another podnic daemon" in second.stderr
    a.status().checked()


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--node", "Node_1"),
        ("--store", "etcd:x"),
        ("--state-dir", "plain-file/state"),
        ("--socket", "plain-file"),
        ("--service-cidr", "10.96.0.0"),
        ("--metrics-address", "9402"),
    ],
)
def test_a_wrong_flag_stops_start_up_with_one_line(lan, flag, value):
    a, spare = lan.nodes[0], lan.fabric.directory
    (spare / "plain-file").touch()
    flags = {"--node": "c", "--store": a.store, "--socket": spare / "c.sock"}
    flags |= {"--state-dir": spare / "c", flag: value}
    ran = podnic(a, "daemon", *(str(word) for pair in flags.items() for word in pair), cwd=spare)
    assert (ran.returncode != 0, ran.stderr.count("\n"), flag in ran.stderr) == (True, 1, True)


def test_grpcurl_is_a_debugger(lan):
    lan.network("device")
    a, holder, waiter = lan.nodes[0], lan.pod("holder"), lan.pod("waiter")
    added = a.add(holder, args=pod_args(holder, PODNIC_CLAIM="db")).checked()
    waiting = a.begin("ADD", waiter, **named("db"))
    lan.await_waiting(a)

    def call(method):
        return json.loads(grpcurl(a, f"podnic.v1.Inspect/{method}"))

    assert {"podnic.v1.CNI", "podnic.v1.Inspect"} <= set(grpcurl(a, "list").split())
    assert json.loads(grpcurl(a, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    (attachment,) = call("ListAttachments")["attachments"]
    assert (attachment["pod"], attachment["mac"]) == ("default/holder", added.mac)
    devices = [(each["name"], each["state"]) for each in call("ListDevices")["devices"]]
    assert devices == [("nic0", "reserved"), ("nic1", "free")]
    assert call("ListWaiting")["waiting"][0]["container_id"] == waiter.container_id
    waiting.kill()


def test_logs_are_json_and_name_pod_claim_and_container(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod("web")
    a.add(pod, args=pod_args(pod, "shop", PODNIC_CLAIM="db")).checked()
    a.delete(pod).checked()
    lines = [json.loads(line) for line in a.log().splitlines()]
    ours = [line for line in lines if line.get("container_id") == pod.container_id]
    assert {(line["verb"], line["pod"], line["claim"]) for line in ours} == {
        ("ADD", "shop/web", "shop/db"),
        ("DEL", "shop/web", "shop/db"),
    }


def test_doctor_finds_faults_and_gives_fixes(lan):
    lan.network()
    a, pod = lan.nodes[0], lan.pod("web")
    a.add(pod, args=pod_args(pod)).checked()
    healthy = podnic(a, "doctor", "--socket", a.socket, "--bin-dir", a.bin_dir)
    assert healthy.returncode == 0, healthy.stdout
    assert "journal, kernel and store agree" in healthy.stdout
    assert "speaks CNI up to 1.1.0" in healthy.stdout

    pod.ip("address flush dev eth0")
    lan.apply(vxnet("far", macvlan={"parent": "missing0"}))
    sick = podnic(a, "doctor", "--socket", a.socket)
    lines = sick.stdout.splitlines()
    faults = [(line, lines[n + 1]) for n, line in enumerate(lines) if line.startswith("fault")]
    assert sick.returncode == 1
    assert [line.split(":")[0].split(None, 1)[1] for line, _ in faults] == [
        "VxNet far",
        "pod default/web eth0",
    ]
    assert all(fix.strip().startswith("fix: ") for _, fix in faults)


def test_doctor_without_a_daemon(lan):
    ran = podnic(lan.nodes[0], "doctor", "--socket", lan.fabric.directory / "none.sock")
    assert (ran.returncode, "no daemon answers at" in ran.stdout) == (1, True)


def test_sigterm_leaves_pods_running_and_hands_a_wait_to_the_next_daemon(site):
    site.network()
    a, old, new = site.start("a"), site.pod("old"), site.pod("new")
    (address,) = a.add(old, **named("db")).checked().addresses
    adding = a.begin("ADD", new, **named("db"))
    site.await_waiting(a)

    assert a.stop() == 0
    assert (site.who_answers(address), adding.done, a.status().code) == ("old", False, 50)
    deleting = a.begin("DEL", old)
    a.start()
    deleting.wait().checked()
    assert adding.wait().checked().addresses == [address]


def test_metrics_health_and_the_cni_config(site, tmp_path):
    site.network()
    flags = ["--metrics-address", "127.0.0.1:9402", "--cni-conf-dir", str(tmp_path)]
    a = site.start("a", args=[*flags, "--service-cidr", "10.96.0.0/16"])
    written = eventually(lambda: list(tmp_path.glob("*.conflist")))[0]
    (plugin,) = json.loads(written.read_text())["plugins"]
    pod = site.pod("web")
    a.add(pod, config=plugin, args=pod_args(pod)).checked()
    assert len(pod.link_names()) == 3, "lo, eth0 and the service path"
    a.add(site.pod(), config={"pools": ["none"]})

    def get(path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with a.host.entered(), direct.open(f"http://127.0.0.1:9402{path}", timeout=30) as reply:
            return reply.read().decode()

    scraped = get("/metrics")
    assert (get("/healthz"), get("/readyz")) == ("ok\n", "ok\n")
    assert 'podnic_cni_duration_seconds_count{verb="ADD"} 2.0' in scraped
    assert 'podnic_cni_errors_total{code="7",verb="ADD"} 1.0' in scraped
    assert "podnic_attachments 1.0" in scraped
    assert "web" not in scraped


def test_a_daemon_that_cannot_write_its_config_is_not_ready_and_says_why(site, tmp_path):
    (tmp_path / FILE_NAME).mkdir()
    a = site.start(
        "a", args=["--metrics-address", "127.0.0.1:9402", "--cni-conf-dir", str(tmp_path)]
    )

    def readiness():
        return a.host.run("curl", "-s", "--noproxy", "*", "127.0.0.1:9402/readyz").stdout

    eventually(lambda: "cannot write the CNI config" in readiness())
    assert str(tmp_path) in readiness()
    (tmp_path / FILE_NAME).rmdir()
    eventually(lambda: readiness() == "ok\n")


def test_a_daemon_in_a_container_finds_a_sandbox_that_is_not_mounted_there(site, tmp_path):
    """As under containerd's netns_mounts_under_state_dir. Process 1 has the node's files."""
    site.network()
    contained = (
        f'unshare --mount sh -c \'mount -t tmpfs none {tmp_path} && exec "$@"\' - "$@"; exit'
    )
    node = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", contained, "-"]
    a, pod = site.start("a", command=[*node, *PODNIC]), site.pod("web")
    (tmp_path / "netns").touch()
    mount = ["nsenter", "--mount", "--target", str(a.process.pid), "mount", "--no-canonicalize"]
    with open(pod.path) as namespace:
        bind = ["--bind", f"/proc/self/fd/{namespace.fileno()}", tmp_path / "netns"]
        enter = ["nsenter", f"--pid=/proc/{a.process.pid}/ns/pid_for_children"]
        subprocess.run([*enter, *mount, *bind], pass_fds=[namespace.fileno()], check=True)
    added = a.add(pod, env={"CNI_NETNS": str(tmp_path / "netns")}).checked()
    assert site.who_answers(added.addresses[0]) == "web"
