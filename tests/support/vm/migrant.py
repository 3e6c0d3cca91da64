"""A small real guest in a launcher pod, which QEMU migrates to another. All of it is emulated."""

import itertools
import shutil
import socket
import subprocess
import time
from contextlib import suppress

from podnic.lab import traffic
from tests.support.vm.launcher import BRIDGE, Launcher
from tests.support.vm.machine import BOOT_SECONDS, COMMAND_SECONDS, FILES, monitor, qemu
from tests.support.waiting import eventually

ECHO_PORT = 7
_KERNEL = FILES / "trixie"
_INIT = """#!/busybox sh
/busybox mkdir /bin && /busybox --install -s /bin
for module in /*.ko; do insmod "$module"; done
ip link set eth0 up
{setup}
exec nc -ll -p {port} -e /bin/cat
"""


class Migrant:
    def __init__(self, fabric, node):
        self._fabric, self._numbers = fabric, itertools.count()
        self.pod = self._new_pod(node)
        self.address = self.pod.ips[0]
        self._pack_initramfs()
        self._launch(self.pod)
        eventually(self._echoes, BOOT_SECONDS, interval=0.5)

    def migrate(self, node):
        """Returns the downtime that QEMU reports, in seconds."""
        source, target = self.pod, self._new_pod(node)
        channel = f"unix:{self._fabric.directory}/{target.name}.state"
        self._launch(target, "-incoming", "defer")
        self._ask(target, "migrate-incoming", uri=channel)
        self._ask(source, "migrate", uri=channel)

        def report():
            found = self._ask(source, "query-migrate")
            return found["status"] in ("completed", "failed") and found

        ended = eventually(report, COMMAND_SECONDS, interval=0.2)
        assert ended["status"] == "completed", ended
        self.pod, self.left = target, source
        return ended["downtime"] / 1000

    def _echoes(self):
        with self._fabric.client.socket(socket.AF_INET, socket.SOCK_STREAM) as client:
            client.settimeout(1)
            return client.connect_ex((self.address, ECHO_PORT)) == 0

    def _new_pod(self, node):
        pod = Launcher(node, f"virt-launcher-{next(self._numbers)}").ask().start()
        pod.ip("tuntap add tap0 mode tap", f"link set tap0 up master {BRIDGE}")
        return pod

    def _launch(self, pod, *more):
        directory = self._fabric.directory
        with (directory / f"{pod.name}.log").open("wb") as log:
            pod.spawn(
                *qemu(_KERNEL, directory / "guest.cpio", directory / f"{pod.name}.qmp"),
                *("-m", "160", "-netdev", "tap,id=wire,ifname=tap0,script=no,downscript=no"),
                *("-device", f"virtio-net-pci,netdev=wire,mac={pod.mac},romfile=", *more),
                stdout=log,
                stderr=log,
            )
        eventually((directory / f"{pod.name}.qmp").exists, COMMAND_SECONDS)
        pod.await_port("tap0")

    def _ask(self, pod, command, **arguments):
        return monitor(self._fabric.directory / f"{pod.name}.qmp", command, **arguments)

    def _pack_initramfs(self):
        tree = self._fabric.directory / "guest"
        shutil.copytree(_KERNEL / "early", tree)
        shutil.copy(FILES / "guest/usr/bin/busybox", tree)
        setup = "\n".join(f"ip {each}" for each in self.pod.guest_setup)
        (tree / "init").write_text(_INIT.format(setup=setup, port=ECHO_PORT))
        (tree / "init").chmod(0o755)
        pack = "ls | ./busybox cpio -o -H newc >../guest.cpio"
        subprocess.run(pack, shell=True, cwd=tree, check=True, capture_output=True)


class Conversation(traffic.Worker):
    """One TCP connection. Closing raises if it broke, or if a line came back changed."""

    def __init__(self, host, address):
        self.lines = 0
        self._socket = host.socket(socket.AF_INET, socket.SOCK_STREAM)
        self._socket.settimeout(30)
        self._socket.connect((address, ECHO_PORT))
        super().__init__(self._exchange)
        self._resources.enter_context(self._socket)

    def _exchange(self):
        line = b"%09d\n" % self.lines
        self._socket.sendall(line)
        assert self._socket.recv(len(line)) == line
        self.lines += 1
        time.sleep(0.05)


class Pings(traffic.Worker):
    """One every 5 ms. `answered` has the time of each reply."""

    def __init__(self, host, address):
        self.answered, self._address = [], address
        self._socket = host.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
        super().__init__(self._ping)
        self._resources.enter_context(self._socket)

    def longest_gap(self, since):
        times = [each for each in self.answered if each > since]
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    def _ping(self):
        end = time.monotonic() + 0.005
        with suppress(OSError):
            self._socket.sendto(b"\x08\0\xf7\xff\0\0\0\0", (self._address, 0))
        with suppress(OSError):
            while (left := end - time.monotonic()) > 0:
                self._socket.settimeout(left)
                if self._socket.recv(128)[20] == 0:
                    self.answered.append(time.monotonic())


def migrate_and_watch(migrant, node, pings):
    """QEMU's downtime, and the longest time that the pings got no answer, in seconds."""
    began = time.monotonic()
    downtime = migrant.migrate(node)
    ended = time.monotonic()
    eventually(lambda: pings.answered[-1] > ended + 0.3, interval=0.1)
    gap = pings.longest_gap(began)
    migrant.left.end()
    return downtime, gap
