"""A virtual machine with PCI cards on a fabric's switch. QEMU emulates all of it in software."""

import json
import shutil
import socket
import subprocess
import time
from pathlib import Path

from podnic.lab.hosts import LabError
from tests.support.tools import REPOSITORY

FILES = (REPOSITORY / ".tools" / "vm").resolve()
BOOT_SECONDS = 600
COMMAND_SECONDS = 300
SLOTS = 8
_SHELL = ("203.0.113.2", 7)
_STATUS = "\n--- exit status "


def qemu(kernel, initramfs, monitor_path):
    """The command for a machine that has no memory, disk or card yet."""
    root, libraries = FILES / "qemu/usr", FILES / "qemu/usr/lib/x86_64-linux-gnu"
    return [
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
        *(root / "bin/qemu-system-x86_64", "-L", root / "share/qemu"),
        *("-L", root / "share/seabios", "-kernel", kernel / "vmlinuz", "-initrd", initramfs),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off podnic.lab"),
        *("-qmp", f"unix:{monitor_path},server=on,wait=off"),
        *("-accel", "tcg", "-M", "q35", "-cpu", "qemu64,+sse4.2,+sse4.1,+ssse3,+popcnt"),
        *("-smp", "1", "-nodefaults", "-nic", "none", "-display", "none"),
        *("-no-reboot", "-serial", "file:/dev/stdout"),
    ]


def monitor(path, command, **arguments):
    with socket.socket(socket.AF_UNIX) as client, client.makefile() as replies:
        client.settimeout(COMMAND_SECONDS)
        client.connect(str(path))
        for name, given in (("qmp_capabilities", {}), (command, arguments)):
            client.sendall(json.dumps({"execute": name, "arguments": given}).encode())
            reply = next(r for r in map(json.loads, replies) if {"return", "error"} & set(r))
            assert "return" in reply, reply
    return reply["return"]


class Machine:
    """udev calls the card in slot N enpNs0. The first is for commands."""

    def __init__(self, fabric, kernel, store=None, cards=()):
        subprocess.run([REPOSITORY / "hack" / "vm-setup", kernel], check=True, timeout=1200)
        self._switch, self._directory, self._kernel = fabric.switch, fabric.directory, kernel
        self._cards = dict(enumerate(("virtio-net-pci", *cards), 1))
        self.log = self._directory / "console.log"
        for slot in range(1, SLOTS + 1):
            wiring = "" if slot == 1 else "master lan"
            self._switch.ip(f"tuntap add tap{slot} mode tap", f"link set tap{slot} up {wiring}")
        self._switch.ip("address add 203.0.113.1/24 dev tap1")
        self._pack_initramfs(store)
        self._switch.run("truncate", "-s", "256M", self._directory / "disk")
        self._switch.run("mkfs.ext4", "-q", self._directory / "disk")

    def boot(self):
        with self.log.open("ab") as log:
            self._qemu = self._switch.spawn(*self._command(), stdout=log, stderr=log)
        end = time.monotonic() + BOOT_SECONDS
        while time.monotonic() < end and self._qemu.poll() is None:
            try:
                return self.run("uname -r", seconds=5).strip()
            except (OSError, LabError):
                time.sleep(0.5)
        ended = self._qemu.poll() is not None
        raise self._failure("QEMU has ended" if ended else f"no boot within {BOOT_SECONDS} s")

    def cut_power(self):
        self._qemu.kill()
        self._qemu.wait()

    def run(self, script, *, check=True, seconds=COMMAND_SECONDS):
        """Run a bash script as root, and return what it printed."""
        with self._switch.socket(socket.AF_INET, socket.SOCK_STREAM) as shell:
            shell.settimeout(seconds)
            shell.connect(_SHELL)
            shell.sendall(
                f"(set -e\n{script}\n) </dev/null 2>&1\necho '{_STATUS}'$?\nexit\n".encode()
            )
            received = b""
            try:
                while not received.partition(_STATUS.encode())[2].endswith(b"\n"):
                    if not (more := shell.recv(65536)):
                        raise self._failure(f"the guest hung up during `{script}`")
                    received += more
            except TimeoutError:
                raise self._failure(f"`{script}` hit its limit of {seconds} s") from None
        printed, _, status = received.decode(errors="replace").rpartition(_STATUS)
        if check and int(status):
            raise LabError(f"`{script}` failed in the guest: {printed}")
        return printed

    def plug_in(self, slot, model):
        monitor(self._directory / "monitor", "device_add", **self._card(slot, model))

    def pull_out(self, slot):
        monitor(self._directory / "monitor", "device_del", id=f"card{slot}")

    def _failure(self, what):
        return LabError(f"{what}. The console ends with:\n{self.log.read_text()[-3000:]}")

    def _card(self, slot, model):
        place = {"id": f"card{slot}", "bus": f"port{slot}", "netdev": f"wire{slot}"}
        return {"driver": model, **place, "mac": f"52:54:00:00:00:{slot:02x}", "romfile": ""}

    def _pack_initramfs(self, store):
        tree = self._directory / "initramfs"
        shutil.copytree(FILES / self._kernel / "early", tree)
        shutil.copy(FILES / "guest/usr/bin/busybox", tree)
        shutil.copy(Path(__file__).with_name("init"), tree)
        (tree / "store.db").write_bytes(store.read_bytes() if store else b"")
        pack = "ls | ./busybox cpio -o -H newc >../initramfs.cpio"
        subprocess.run(pack, shell=True, cwd=tree, check=True, capture_output=True)

    def _command(self):
        files = self._directory / "initramfs.cpio", self._directory / "monitor"
        words = [
            *qemu(FILES / self._kernel, *files),
            *("-m", "4096", "-drive", f"file={self._directory}/disk,format=raw,if=virtio"),
        ]
        for tag, path in {
            "host": "/",
            "extra": FILES / "guest",
            "kernel": FILES / self._kernel,
        }.items():
            share = f"path={path},mount_tag={tag},security_model=none,multidevs=remap,readonly=on"
            words += ["-virtfs", f"local,{share}"]
        for slot in range(1, SLOTS + 1):
            words += ["-device", f"pcie-root-port,id=port{slot},chassis={slot},slot={slot}"]
            words += ["-netdev", f"tap,id=wire{slot},ifname=tap{slot},script=no,downscript=no"]
            if model := self._cards.get(slot):
                words += ["-device", json.dumps(self._card(slot, model))]
        return words
