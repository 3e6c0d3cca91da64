"""A real systemd, booted in namespaces from a root of its own, on a node of the lab's fabric."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from podnic.lab.cluster import cgroups
from podnic.net.netns.namespace import Namespace
from tests.support.cluster import image
from tests.support.tools import REPOSITORY, tool
from tests.support.waiting import eventually

BOOT = REPOSITORY / "tests" / "packaging" / "boot-systemd"
PODNIC = "/opt/podnic/bin/podnic"
# No namespace confines what these allow, so nothing in the booted host has them.
DROPPED = (
    "-sys_boot,-sys_time,-sys_module,-sys_rawio,-sys_pacct,-sys_tty_config,-mknod,-syslog,"
    "-audit_control,-audit_read,-audit_write,-mac_admin,-wake_alarm,-block_suspend"
)
# These would act on the machine's kernel, or need hardware. The tests start the network managers.
PREPARE = """
apt-get update
apt-get install --yes --no-install-recommends dbus iproute2 network-manager systemd udev
systemctl mask systemd-sysctl systemd-binfmt systemd-modules-load systemd-random-seed \\
  systemd-pstore systemd-journald-audit.socket systemd-udevd systemd-udev-trigger getty.target \\
  timers.target proc-sys-fs-binfmt_misc.automount dev-hugepages.mount \\
  sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount \\
  sys-kernel-tracing.mount systemd-logind systemd-remount-fs modprobe@.service
systemctl disable NetworkManager
"""


@contextmanager
def host_root():
    """A buildah container: podnic's image, with an init system and the network managers."""
    container = image.buildah("from", "--pull-never", image.build()).stdout.strip()
    try:
        image.buildah("run", "--isolation=chroot", container, "--", "sh", "-ec", PREPARE)
        yield container
    finally:
        image.buildah("rm", container)


class SystemdHost:
    def __init__(self, pid):
        self._pid = pid

    def path(self, path):
        return Path(f"/proc/{self._pid}/root{path}")

    def run(self, *command, stdin="", env=None, check=True):
        enter = [tool("nsenter"), f"--target={self._pid}", "--all"]
        done = subprocess.run(
            [*enter, "setpriv", f"--bounding-set={DROPPED}", *command],
            input=stdin,
            env={"PATH": "/usr/sbin:/usr/bin", **(env or {})},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert not (check and done.returncode), f"{done}\n{self.journal()}"
        return done

    def show(self, unit, key):
        return self.run("systemctl", "show", "--value", f"--property={key}", unit).stdout.strip()

    def journal(self):
        return self.run("journalctl", "--no-pager", "--lines=25", check=False).stdout


@contextmanager
def booted(container, node):
    hierarchy = next(
        path
        for path in (cgroups.ROOT, cgroups.ROOT / "unified")
        if (path / "cgroup.controllers").exists()
    )
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    [cgroup] = cgroups.create([hierarchy / own])
    mount = image.buildah_command("mount", container)
    process = node.spawn(BOOT, cgroup, DROPPED, *mount, stdin=subprocess.DEVNULL)
    try:
        host = SystemdHost(eventually(lambda: _systemd_below(process), timeout=60))
        eventually(lambda: host.path("/run/systemd/private").exists(), timeout=60)
        host.run("systemctl", "is-system-running", "--wait", check=False)
        yield host
    finally:
        process.kill()
        process.wait()
        eventually(lambda: cgroups.remove(cgroup), timeout=60)


def _systemd_below(process):
    if process.poll() is not None:
        raise RuntimeError(f"systemd did not boot: exit status {process.returncode}")
    for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
            return child
    return None


class Pod(Namespace):
    """A namespace made in the booted host as runtimes make them, and added by the real shim."""

    def __init__(self, host, name, by_pid=False, **keys):
        """`by_pid` names it by a process in it, of another user. `keys` go into the config."""
        self.host, self.name, self.cleanup = host, name, ExitStack()
        self._path = f"/run/netns/{name}"
        host.run("ip", "netns", "add", name)
        super().__init__(os.open(host.path(self._path), os.O_RDONLY))
        if by_pid:
            inside = ["--uid=nobody", f"--property=NetworkNamespacePath={self._path}"]
            host.run(
                "systemd-run", f"--unit={name}", "--service-type=exec", *inside, "sleep", "900"
            )
            self._path = f"/proc/{host.show(name, 'MainPID')}/ns/net"
        self.added = json.loads(self.call("ADD", **keys))
        self.address = self.added["ips"][0]["address"].partition("/")[0]

    def close(self):
        self.cleanup.close()
        super().close()

    def call(self, verb, **keys):
        env = {
            "CNI_COMMAND": verb,
            "CNI_CONTAINERID": self.name,
            "CNI_NETNS": self._path,
            "CNI_IFNAME": "eth0",
            "CNI_PATH": "/opt/cni/bin",
        }
        config = {"cniVersion": "1.1.0", "name": "podnic", "type": "podnic", **keys}
        config["serviceCIDRs"] = ["10.96.0.0/16"]  # The side link needs /proc/sys/net and nftables.
        return self.host.run("/opt/cni/bin/podnic", stdin=json.dumps(config), env=env).stdout
