"""PID 1 of a machine: gives it its own view of the file system, then reaps orphans.

Usage: boot.py NAME [CGROUP...]. When it dies, the kernel ends the machine's processes and mounts.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

CLONE_NEWCGROUP = 0x02000000
PRIVATE = ("/run", "/var/lib", "/var/log")
"""Empty on every machine, and in memory."""

# These belong to the whole host, and kubelet insists on writing them. It gets plain files.
KUBELET_SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)
HOST_WIDE = ("/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs", "/sys/module", "/sys/kernel")


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def make_directory(path: str) -> Path:
    os.makedirs(path, exist_ok=True)
    return Path(path)


def join(cgroups: list[str]) -> None:
    for cgroup in cgroups:
        Path(cgroup, "cgroup.procs").write_text("0")
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWCGROUP):
        raise OSError(ctypes.get_errno(), "cannot make a cgroup namespace")


def mount_cgroups() -> None:
    hierarchies = [line.split(":")[1] for line in Path("/proc/self/cgroup").read_text().split()]
    root = Path("/sys/fs/cgroup")
    if any(hierarchies):
        mount("-t", "tmpfs", "cgroups", root)
        for controllers in filter(None, hierarchies):
            options = f"none,{controllers}" if "=" in controllers else controllers
            directory = make_directory(f"{root}/{controllers.removeprefix('name=')}")
            mount("-t", "cgroup", "-o", options, "cgroup", directory)
    else:
        mount("-t", "cgroup2", "cgroup2", root)
        # In version 2, only a cgroup without processes can hand controllers down.
        (make_directory(f"{root}/init") / "cgroup.procs").write_text("0")
        available = (root / "cgroup.controllers").read_text().split()
        (root / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))


def mount_private_directories() -> None:
    # Inherited mounts would keep other people's network namespaces alive.
    subprocess.run(["umount", "--no-mtab", "--lazy", "/run/netns"], capture_output=True)
    for directory in PRIVATE:
        mount("-t", "tmpfs", "-o", "mode=755", "private", directory)
    for directory in ("/etc", "/opt"):
        upper, work = (make_directory(f"/run/lab{directory}/{part}") for part in ("upper", "work"))
        options = f"lowerdir={directory},upperdir={upper},workdir={work}"
        mount("-t", "overlay", "-o", options, "overlay", directory)
    for directory in ("/etc/cni/net.d", "/opt/cni/bin"):
        mount("-t", "tmpfs", "-o", "mode=755", "private", make_directory(directory))


def mask_host_wide_settings() -> None:
    for directory in HOST_WIDE:
        mount("--bind", "-o", "ro", directory, directory)
    for setting in KUBELET_SETTINGS:
        real, copy = Path("/proc/sys", setting), Path("/run/lab", setting.replace("/", "."))
        copy.write_text(real.read_text())
        mount("--bind", copy, real)


def main(name: str, *cgroups: str) -> None:
    if os.getpid() != 1:
        sys.exit("boot.py would cover this host's own directories: only the lab may run it")
    socket.sethostname(name)
    join(list(cgroups))
    subprocess.run(["umount", "--no-mtab", "--lazy", "/sys"], check=True)
    mount("-t", "sysfs", "sysfs", "/sys")
    if cgroups:
        mount_cgroups()
    mount_private_directories()
    mask_host_wide_settings()
    mount("--make-rshared", "/")  # for pods' mounts; unshare has already cut the tie to the host
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("booted", flush=True)
    while True:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
