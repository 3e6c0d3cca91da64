"""Throwaway hosts: network namespaces that only this process holds, so they end with it.

Without root, run under `unshare --map-root-user --net`: a thread that enters a host must be
allowed back into the namespace that it came from.
"""

import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from podnic.model.errors import PodnicError
from podnic.net.netlink import addresses, links
from podnic.net.netns import namespace
from podnic.net.netns.namespace import Namespace

_COMMAND_SECONDS = 60
_PACKAGES = {"bird": "bird2", "ip": "iproute2", "nft": "nftables", "setpriv": "util-linux"}
# The parent-death signal follows the thread that forked, so one lasting thread does all forking.
_forker = ThreadPoolExecutor(1, thread_name_prefix="lab-forker")


class LabError(PodnicError):
    pass


def program(name: str) -> str:
    """Also looks in sbin, which is not on an ordinary user's PATH."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if found is None:
        raise LabError(f"the lab needs {name}", fix=f"install {_PACKAGES.get(name, 'it')}")
    return found


class LabHost(Namespace):
    """`with host.entered():` runs this thread in it; `host.socket(...)` makes a socket there."""

    def __init__(self, name: str = "host") -> None:
        super().__init__(namespace.create())
        self.name = name
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        """Where other processes can open the namespace."""
        self.cleanup = ExitStack()
        """Unwound by `close`, for whatever would keep the namespace alive."""
        self.closing = threading.Lock()
        """Hold it to keep another thread from closing the host."""
        self.netlink.change(links.change(1, up=True))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def close(self) -> None:
        """End its processes and let go. The kernel clears it away a moment later."""
        self.cleanup.close()
        with self.closing:
            super().close()

    def run(
        self, *argv: str | Path, check: bool = True, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run a command to its end, capturing text. Options are those of `subprocess.run`."""
        options = {"capture_output": True, "text": True, "timeout": _COMMAND_SECONDS, **options}
        with self.entered():
            done = subprocess.run([program(str(argv[0])), *argv[1:]], **options)
        if check and done.returncode:
            command = " ".join(map(str, argv))
            raise LabError(f"`{command}` failed on {self.name}: {done.stderr or done.stdout}")
        return done

    def spawn(self, *argv: str | Path, **options: Any) -> "subprocess.Popen[Any]":
        """Start a process, which is killed when the host is closed or this process dies."""
        command = [program("setpriv"), "--pdeathsig", "KILL", program(str(argv[0])), *argv[1:]]

        def fork() -> "subprocess.Popen[Any]":
            with self.entered():
                return subprocess.Popen(command, **{"start_new_session": True, **options})

        process = _forker.submit(fork).result()
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def ip(self, *commands: str) -> str:
        """Run `ip` commands, such as "link set eth0 up", in one process."""
        return self.run("ip", "-batch", "-", input="\n".join(commands) + "\n").stdout

    def show(self, command: str) -> list[dict[str, Any]]:
        """What `ip -json -details` prints for a command such as "link show eth0"."""
        printed = self.run("ip", "-json", "-details", *command.split()).stdout
        return [each for each in json.loads(printed or "[]") if each]

    def nft(self, script: str) -> str:
        return self.run("nft", "-f", "-", input=script + "\n").stdout

    def link(self, name: str) -> links.Link | None:
        return links.named(self, name)

    def link_names(self) -> list[str]:
        return sorted(link.name for link in links.listed(self))

    def addresses(self) -> set[str]:
        """Those on any link, without prefix lengths. Loopback and link-local ones are left out."""
        found = (address.ip for address in addresses.listed(self))
        return {str(ip) for ip in found if not ip.is_loopback and not ip.is_link_local}


class LabSandbox(LabHost):
    """A pod's namespace. As under a runtime, its path can go while the namespace lives on."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name)
        self.container_id = os.urandom(32).hex()
        self.uid = f"uid-{self.container_id[:12]}"
        path.symlink_to(self.path)
        self.path = str(path)

    def remove_path(self) -> None:
        Path(self.path).unlink(missing_ok=True)

    def close(self) -> None:
        """Destroy the sandbox, without any DEL."""
        if self.fd >= 0:
            self.remove_path()
        super().close()
