"""`podnic install-systemd` under a real systemd, beside the real network managers."""

import time

import pytest

from podnic.lab import traffic
from podnic.lab.fabric import GATEWAY_V4, SUBNET_V4, Fabric
from tests.support.node.echoes import Echoes
from tests.support.node.systemd_host import PODNIC, Pod, booted, host_root
from tests.support.tools import REPOSITORY
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)  # the first test pays for the image

DAEMON, CONTROLLER = "podnic-daemon", "podnic-controller"
OBJECTS = f"""
apiVersion: podnic.io/v1alpha1
kind: VxNet
metadata: {{name: lan}}
spec: {{macvlan: {{parent: eth0}}}}
---
apiVersion: podnic.io/v1alpha1
kind: IPPool
metadata: {{name: blue}}
spec:
  vxnet: lan
  subnet: {SUBNET_V4}
  gateway: {GATEWAY_V4}
  ranges: [{{startIP: 192.0.2.50, endIP: 192.0.2.99}}]
  default: true
---
apiVersion: podnic.io/v1alpha1
kind: VxNet
metadata: {{name: spares}}
spec: {{device: {{match: {{name: spare0}}}}}}
---
apiVersion: podnic.io/v1alpha1
kind: IPPool
metadata: {{name: leased}}
spec:
  vxnet: spares
  subnet: {SUBNET_V4}
  gateway: {GATEWAY_V4}
  ranges: [{{startIP: 192.0.2.100, endIP: 192.0.2.109}}]
  leaseSeconds: 300
---
apiVersion: podnic.io/v1alpha1
kind: IPPool
metadata: {{name: guarded}}
spec:
  vxnet: lan
  subnet: {SUBNET_V4}
  gateway: {GATEWAY_V4}
  ranges: [{{startIP: 192.0.2.110, endIP: 192.0.2.119}}]
  guard: true
"""
# nic1 is an exception, and other0 matches nothing: the managers must take these two.
RESERVED = {"nic0": True, "podnic0123abcd": True, "nic1": False, "other0": False}


@pytest.fixture(scope="module")
def network():
    with Fabric() as fabric:
        yield fabric


@pytest.fixture(scope="module")
def host(network):
    node = network.add_node("node")
    network.add_nics(node, "spare0")
    with host_root() as root, booted(root, node) as host:
        flags = ["--cni-conf-dir=/srv/net 100%", "--reserve-nics=nic*", "--reserve-nics=!nic1"]
        host.installed = host.run(PODNIC, "install-systemd", *flags).stdout
        host.run(PODNIC, "apply", "-f", "-", stdin=OBJECTS)
        yield host


@pytest.fixture
def pod(host, request):
    with Pod(host, request.node.originalname[:60]) as pod:
        traffic.serve(pod)
        yield pod


@pytest.fixture(scope="module")
def links(host, network):
    network.add_nics(network.nodes["node"], *RESERVED)
    network.nodes["node"].ip(*(f"link set {name} up" for name in RESERVED))


def restarted(host, unit, old_pid):
    """Wait for another main process that has said READY=1."""
    eventually(
        lambda: (
            host.show(unit, "MainPID") not in (old_pid, "0")
            and host.show(unit, "ActiveState") == "active"
        ),
        timeout=120,
        interval=0.2,
    )


def test_the_booted_host_is_cut_off_from_this_machine(host):
    writable = ["find", "/proc/sys", "/sys", "-type", "f", "-writable"]
    own = ["-not", "-path", "/proc/sys/net/*", "-not", "-path", "/sys/fs/cgroup/*"]
    assert host.run(*writable, *own, check=False).stdout == ""
    assert host.run("find", "/dev", "-type", "b").stdout == ""
    assert host.path("/sys/fs/cgroup/cgroup.type").exists(), "only the machine's top has none"


def test_one_command_installs_the_shim_and_starts_both_services(host):
    assert "installed the C shim as /opt/cni/bin/podnic" in host.installed
    for unit in (DAEMON, CONTROLLER):
        state = [host.show(unit, key) for key in ("ActiveState", "UnitFileState", "NRestarts")]
        assert state == ["active", "enabled", "0"]
        verified = host.run("systemd-analyze", "verify", f"{unit}.service")
        assert verified.stdout + verified.stderr == ""
    eventually(lambda: list(host.path("/srv/net 100%").glob("*.conflist")))


def test_the_daemon_enters_a_namespace_made_after_it_started(host, network, pod):
    assert traffic.ask(network.client, pod.address, tcp=True).name == pod.name
    assert traffic.ask(network.nodes["node"], pod.address, tcp=True).name == pod.name
    host.run(PODNIC, "doctor")


def test_its_sandbox_allows_a_real_nic_a_lease_and_a_namespace_named_by_pid(host, network):
    node = network.nodes["node"]
    with Pod(host, "leased", by_pid=True, pools=["leased"]) as pod:
        traffic.serve(pod)
        assert node.link("spare0") is None
        assert traffic.ask(network.client, pod.address, tcp=True).name == pod.name
        pod.call("DEL")
    eventually(lambda: node.link("spare0"))


@pytest.mark.parametrize("unit", [DAEMON, CONTROLLER])
def test_a_service_can_write_only_its_own_files(host, unit):
    def may_write(path):
        enter = ["nsenter", "--mount", f"--target={host.show(unit, 'MainPID')}"]
        return host.run(*enter, "test", "-w", path, check=False).returncode == 0

    paths = ["/var/lib/podnic", "/etc/podnic", "/opt/cni/bin", "/usr/bin", "/root"]
    assert list(filter(may_write, paths)) == ["/var/lib/podnic"]


def test_a_guard_needs_the_manuals_drop_in_and_then_outlives_the_daemon(host, network):
    with pytest.raises(AssertionError, match="let the daemon mount"):
        Pod(host, "refused", pools=["guarded"])
    drop_in = host.path(f"/etc/systemd/system/{DAEMON}.service.d/guard.conf")
    drop_in.parent.mkdir(exist_ok=True)
    manual = (REPOSITORY / "docs/policy.md").read_text()
    drop_in.write_text(manual.partition("```ini")[2].partition("```")[0])
    restart = ["sh", "-c", f"systemctl daemon-reload && systemctl restart {DAEMON}"]
    host.run(*restart)

    with Pod(host, "guarded", pools=["guarded"]) as pod:
        traffic.serve(pod)
        host.run(*restart)
        assert traffic.ask(network.client, pod.address, tcp=True).name == pod.name
        pod.call("DEL")

    assert not list(host.path("/run/podnic/guards").iterdir())
    drop_in.unlink()
    host.run(*restart)


def test_installing_again_restarts_under_live_pods_and_keeps_the_settings(host, network, pod):
    settings, old_pid = (
        host.path("/etc/podnic/daemon.env").read_text(),
        host.show(DAEMON, "MainPID"),
    )
    with Echoes(network.client, pod.address) as echoes:
        host.run(PODNIC, "install-systemd")
    assert host.show(DAEMON, "MainPID") != old_pid
    assert echoes.lost == 0
    assert host.path("/etc/podnic/daemon.env").read_text() == settings
    pod.call("CHECK", prevResult=pod.added)


def test_a_killed_daemon_comes_back_and_a_del_waits_for_it(host, network, pod):
    host.run("systemctl", "kill", "--signal=KILL", DAEMON)
    assert traffic.ask(network.client, pod.address, tcp=True).name == pod.name
    pod.call("DEL")
    assert pod.address not in host.run("ip", "-netns", pod.name, "address").stdout
    assert host.show(DAEMON, "NRestarts") == "1"


def test_the_watchdog_spares_healthy_services_and_replaces_hung_ones(host):
    units, seconds = (DAEMON, CONTROLLER), 6
    drop_in = host.path("/run/systemd/system/podnic-.service.d/watchdog.conf")
    drop_in.parent.mkdir()
    drop_in.write_text(f"[Service]\nWatchdogSec={seconds}\nWatchdogSignal=KILL\n")
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "restart", *units)
    pids = [host.show(unit, "MainPID") for unit in units]
    time.sleep(seconds + 1)
    assert [host.show(unit, "MainPID") for unit in units] == pids

    host.run("systemctl", "kill", "--signal=STOP", *units)
    drop_in.unlink()
    for unit, pid in zip(units, pids, strict=True):
        restarted(host, unit, pid)
        assert "Watchdog timeout" in host.run("journalctl", f"--unit={unit}").stdout


def test_reserving_the_hosts_own_nic_is_refused(host):
    before = host.path("/etc/systemd/network/05-podnic.network").read_text()
    refused = host.run(PODNIC, "install-systemd", "--reserve-nics=eth*", check=False)
    assert refused.returncode == 1
    assert "add --reserve-nics '!eth0'" in refused.stderr
    assert host.path("/etc/systemd/network/05-podnic.network").read_text() == before


def test_udev_marks_the_reserved_links(host, links):
    def marked(name):
        return "NM_UNMANAGED=1" in host.run("udevadm", "test", f"/sys/class/net/{name}").stdout

    # NetworkManager's own rule marks every veth, which is all that the lab has.
    host.path("/etc/udev/rules.d/85-nm-unmanaged.rules").symlink_to("/dev/null")
    assert {name: marked(name) for name in RESERVED} == RESERVED


def test_networkd_leaves_the_reserved_links_alone(host, links):
    def unmanaged():
        listed = host.run("networkctl", "--no-legend").stdout.splitlines()
        states = {words[1]: words[-1] for words in map(str.split, listed)}
        assert "pending" not in states.values()
        return {name: states[name] == "unmanaged" for name in RESERVED}

    dhcp = f"[Match]\nName={' '.join(RESERVED)}\n[Network]\nDHCP=yes\n"
    host.path("/etc/systemd/network/10-dhcp.network").write_text(dhcp)
    host.run("systemctl", "start", "systemd-networkd")
    eventually(lambda: unmanaged() == RESERVED)


def test_network_manager_leaves_the_reserved_links_alone(host, links):
    def unmanaged():
        listed = host.run("nmcli", "--terse", "--fields=device,state", "device").stdout
        states = dict(line.split(":", 1) for line in listed.splitlines())
        return {name: states.get(name) == "unmanaged" for name in RESERVED}

    host.run("systemctl", "start", "NetworkManager")
    eventually(lambda: unmanaged() == RESERVED)
